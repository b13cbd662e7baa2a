#include <cerrno>
#include <cstdio>
#include <system_error>

#include <boost/algorithm/string/replace.hpp>
#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/text_table.hpp"
#include "embedded/first_settings.hpp"

namespace tsugi::cli {
namespace {

void write_new_file(const std::filesystem::path& path, std::string_view text) {
  // Mode "x" fails if `path` exists, even as a dangling symlink.
  std::FILE* file = std::fopen(path.c_str(), "wx");
  if (file == nullptr) {
    const std::string cause =
        errno == EEXIST ? "it exists, and was left as it is" : std::generic_category().message(errno);
    throw UsageError(fmt::format("cannot create {}: {}", path.string(), cause));
  }
  const bool written = std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (std::fclose(file) != 0 || !written) {
    const int cause = errno;
    std::filesystem::remove(path);
    throw std::system_error(cause, std::generic_category(), fmt::format("cannot write {}", path.string()));
  }
}

/// Quotes `text` as one shell argument.
std::string quote_shell_argument(const std::string& text) {
  if (text.find_first_of(" !\"#$&'()*;<>?[\\]`{|}~") == std::string::npos) {
    return text;
  }
  return "'" + boost::replace_all_copy(text, "'", R"('\'')") + "'";
}

}  // namespace

int run_command(const InitOptions& options) {
  write_new_file(options.file, embedded::first_settings().front().text);
  fmt::print(
      "Wrote {0}. Edit its providers and models, and then:\n\n"
      "  tsugi check --config {0}\n"
      "  tsugi serve --config {0}\n\n"
      "Point OpenAI clients at http://127.0.0.1:8787/v1 and Anthropic clients at http://127.0.0.1:8787.\n",
      quote_shell_argument(escape_for_terminal(options.file.string())));
  return exit_ok;
}

}  // namespace tsugi::cli
