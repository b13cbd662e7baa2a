#include "dialect/openai_options.hpp"

namespace tsugi::dialect {
namespace {

json::Value unwrap_member(json::Value object, std::string_view key) {
  return object[key].is_object() ? object[key] : object;
}

void read_tool(json::Value tool, json::Escaped scope, Conversation& conversation) {
  std::vector<Tool>& tools = conversation.options.tools;
  const json::Value function = unwrap_member(tool, "function");
  if (tool["type"] == "namespace") {
    for (const json::Value child : tool["tools"]) {
      read_tool(child, tool["name"].get_escaped(), conversation);
    }
  } else if (tool["type"] == "function") {
    tools.push_back({.name = function["name"].get_escaped(),
                     .description = function["description"].get_escaped(),
                     .parameters = function["parameters"],
                     .strict = function["strict"].is_true(),
                     .scope = scope});
  } else {
    conversation.mark_untranslatable("a tool of type", tool["type"].get_escaped());
  }
}

void read_tool_choice(json::Value choice, Conversation& conversation) {
  GenerationOptions& options = conversation.options;
  if (choice == "auto") {
    options.tool_choice = ToolChoice::automatic;
  } else if (choice == "none") {
    options.tool_choice = ToolChoice::none;
  } else if (choice == "required") {
    options.tool_choice = ToolChoice::required;
  } else if (choice["type"] == "function") {
    options.tool_choice = ToolChoice::named;
    options.chosen_tool = unwrap_member(choice, "function")["name"].get_escaped();
  } else if (choice) {
    conversation.mark_untranslatable("this `tool_choice`");
  }
}

void write_tool_choice(json::Writer& writer, const GenerationOptions& options, bool nested) {
  constexpr auto choice_names = make_names("", "auto", "none", "required");
  if (options.tool_choice != ToolChoice::named) {
    writer.add_member_if("tool_choice",
                         json::Escaped{choice_names[static_cast<std::size_t>(options.tool_choice)]});
    return;
  }
  writer.begin_object("tool_choice").add_member("type", "function");
  if (nested) {
    writer.begin_object("function").add_member("name", options.chosen_tool).end_object();
  } else {
    writer.add_member("name", options.chosen_tool);
  }
  writer.end_object();
}

}  // namespace

void read_openai_options(json::Value request, json::Value format, json::Value effort,
                         Conversation& conversation) {
  GenerationOptions& options = conversation.options;
  conversation.tool_source = request["tools"];
  for (const json::Value tool : request["tools"]) {
    read_tool(tool, {}, conversation);
  }
  read_tool_choice(request["tool_choice"], conversation);
  options.disable_parallel_calls = request["parallel_tool_calls"].is_false();
  if (is_json_format(format)) {
    const json::Value definition = unwrap_member(format, "json_schema");
    options.format = {.name = definition["name"].get_escaped(),
                      .schema = definition["schema"],
                      .strict = definition["strict"].is_true()};
  }
  options.effort = from_name<Effort>(effort.get_escaped().bytes);
  options.temperature = request["temperature"];
  options.top_p = request["top_p"];
  if (request["logprobs"].is_true() || request["top_logprobs"].get_integer() > 0) {
    conversation.mark_untranslatable("log probabilities");
  }
}

void write_openai_options(json::Writer& writer, const GenerationOptions& options, const ModelSpec& model,
                          bool nested) {
  if (!options.tools.empty()) {
    writer.begin_array("tools");
    for (const Tool& tool : options.tools) {
      const bool strict = tool.strict && can_be_strict(tool.parameters);
      writer.begin_object().add_member("type", "function");
      if (nested) {
        write_function(writer.begin_object("function"), tool);
        writer.add_member_if("strict", strict ? std::optional{true} : std::nullopt).end_object();
      } else {
        // Responses defaults to `strict: true`.
        write_function(writer.add_member("strict", strict), tool);
      }
      writer.end_object();
    }
    write_tool_choice(writer.end_array(), options, nested);
    if (options.disable_parallel_calls) {
      writer.add_member("parallel_tool_calls", false);
    }
  }
  if (model.sampling) {
    writer.add_member_if("temperature", options.temperature).add_member_if("top_p", options.top_p);
  }
}

}  // namespace tsugi::dialect
