#include "trainer/data/dataset/columns.h"

#include <algorithm>

#include "common/training/input_error.h"
#include "common/training/strings.h"

namespace muster {
namespace {

constexpr size_t kMostMessages = 1000;

// Absent if the row has no such column.
JsonValue Lookup(const JsonValue& row, const std::string& wanted) {
  JsonValue found;
  for (const auto& [name, value] : *row.members()) {
    if (!IsColumn(name, wanted)) continue;
    if (!found.is_absent())
      throw InputError("there are two columns " + Excerpt(wanted) + ": rename one");
    found = value;
  }
  return found;
}

JsonValue Cell(const JsonValue& row, const std::string& name) {
  JsonValue value = Lookup(row, name);
  if (value.has_value()) return value;
  throw InputError("the row has no " + Excerpt(name) + ": add it, or remove the row");
}

std::string TextCell(const JsonValue& row, const std::string& name) {
  const JsonValue value = Cell(row, name);
  if (value.string()) return *value.string();
  throw InputError(Excerpt(name) + " must be a string in quotes, not " + Excerpt(value.Dump()));
}

// A CSV file holds a list as its JSON text.
JsonValue AsList(JsonValue value, const std::string& name) {
  if (value.string()) {
    value = Trimmed(*value.string()).empty() ? JsonValue::List()
                                             : JsonValue::Parse(*value.string(), Excerpt(name));
  }
  if (!value.list())
    throw InputError(Excerpt(name) + " must be a list, not " + Excerpt(value.Dump()));
  return value;
}

void AppendMessages(const JsonValue& row, const std::string& name, JsonValue::List& messages) {
  const JsonValue list = AsList(Cell(row, name), name);
  for (const JsonValue& message : *list.list()) {
    const std::string place = "message " + std::to_string(messages.size() + 1);
    if (messages.size() == kMostMessages) {
      throw InputError("the chat has more than " + std::to_string(kMostMessages) +
                       " messages: split it");
    }
    const JsonValue& role = message["role"];
    if (!role.string() || !(message["content"].string() || message["tool_calls"].list())) {
      throw InputError(place + R"( must be like {"role": "user", "content": "some text"})");
    }
    // Templates pass over a role that they do not know, or print it as it is.
    if (!role.Is("system") && !role.Is("user") && !role.Is("assistant") && !role.Is("tool") &&
        !role.Is("developer") && !role.Is("ipython")) {
      throw InputError(place + " has the role " + Excerpt(*role.string()) +
                       ": use system, user, assistant or tool");
    }
    messages.push_back(message);
  }
}

}  // namespace

bool IsColumn(std::string_view name, std::string_view wanted) {
  return AsciiLower(Trimmed(name)) == AsciiLower(Trimmed(wanted));
}

std::vector<Columns> Columns::Candidates(const TrainerOptions& options) {
  const auto named = [](const std::string& given, const char* usual) {
    return given.empty() ? usual : given;
  };
  const Columns messages(Kind::kMessages, {named(options.messages_column, "messages")});
  const Columns completion(Kind::kCompletion, {named(options.prompt_column, "prompt"),
                                               named(options.completion_column, "completion")});
  const Columns text(Kind::kText, {named(options.text_column, "text")});
  if (!options.messages_column.empty()) return {messages};
  if (!options.prompt_column.empty() || !options.completion_column.empty()) return {completion};
  if (!options.text_column.empty()) return {text};
  return {messages, completion, text};
}

std::optional<Columns> Columns::Choose(const TrainerOptions& options,
                                       const std::vector<std::string>& names) {
  const auto is_there = [&](const std::string& wanted) {
    return std::ranges::any_of(names,
                               [&](const std::string& name) { return IsColumn(name, wanted); });
  };
  for (const Columns& candidate : Candidates(options)) {
    if (std::ranges::all_of(candidate.names_, is_there)) return candidate;
  }
  return std::nullopt;
}

std::string Columns::ExplainAbsence(const TrainerOptions& options,
                                    const std::vector<std::string>& names) {
  std::vector<std::string> wanted;
  for (const Columns& candidate : Candidates(options))
    wanted.push_back(Joined(candidate.names_, " and "));
  return "the columns are " + Excerpt(Joined(names)) + ", but the trainer looks for " +
         Joined(wanted, ", or ") +
         ": name yours in text_column, in prompt_column and completion_column, or in "
         "messages_column";
}

Example Columns::Encode(const JsonValue& row, const TextEncoder& encoder,
                        size_t most_tokens) const {
  if (kind_ == Kind::kText) {
    const std::string text = TextCell(row, names_[0]);
    return Trimmed(text).empty() ? Example() : encoder.EncodeText(text);
  }
  if (kind_ == Kind::kCompletion && !Cell(row, names_[0]).list()) {
    const std::string completion = TextCell(row, names_[1]);
    if (Trimmed(completion).empty()) {
      throw InputError(Excerpt(names_[1]) + " is empty: fill it in, or remove the row");
    }
    const std::string prompt = TextCell(row, names_[0]);
    Example example = encoder.EncodeCompletion(prompt, completion);
    example.has_empty_prompt = prompt.empty();
    return example;
  }

  JsonValue::List messages;
  if (kind_ == Kind::kCompletion) AppendMessages(row, names_[0], messages);
  const size_t first_learnt = messages.size();
  AppendMessages(row, names_.back(), messages);
  if (std::none_of(messages.begin() + first_learnt, messages.end(),
                   [](const JsonValue& message) { return message["role"].Is("assistant"); })) {
    throw InputError(Excerpt(names_.back()) +
                     " has no assistant's message to learn from: add one, or remove the row");
  }
  JsonValue tools = Lookup(row, "tools");
  if (tools.has_value()) tools = AsList(tools, "tools");
  if (tools == JsonValue::List()) tools = nullptr;
  Example example = encoder.EncodeChat(messages, tools, first_learnt, most_tokens);
  if (std::ranges::count(example.is_target, true) == 0) {
    throw InputError(
        "the model's chat template leaves out the assistant's messages: give the data "
        "a prompt and a completion column");
  }
  return example;
}

}  // namespace muster
