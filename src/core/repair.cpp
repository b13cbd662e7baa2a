#include "core/repair.hpp"

#include "core/text.hpp"

namespace tsugi {

std::optional<RepairSet> RepairSet::parse(std::string_view list) {
  RepairSet repairs;
  if (trim(list) == "none") {
    return repairs;
  }
  for (const std::string_view repair_name : split(list, ',')) {
    const auto repair = from_name<Repair>(repair_name);
    if (!repair) {
      return std::nullopt;
    }
    repairs.add(*repair);
  }
  return repairs;
}

std::string to_string(RepairSet repairs) {
  std::string list;
  for (const std::string_view repair_name : get_names(Repair{})) {
    if (repairs.has(*from_name<Repair>(repair_name))) {
      list.append(list.empty() ? "" : ",").append(repair_name);
    }
  }
  return list.empty() ? "none" : list;
}

}  // namespace tsugi
