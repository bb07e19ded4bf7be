#include "trainer/data/dataset/columns.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"
#include "trainer/data/dataset/text_file.h"

namespace muster {
namespace {

constexpr size_t kMostMessages = 1000;
constexpr std::string_view kRoles[] = {"system", "user",      "assistant",
                                       "tool",   "developer", "ipython"};

// Null if the row has no such column.
const Json& Lookup(const Json& row, const std::string& wanted) {
  static const Json kNull;
  const Json* found = &kNull;
  for (const auto& [name, value] : row.get_ref<const Json::object_t&>()) {
    if (!IsColumn(name, wanted)) continue;
    if (found != &kNull)
      throw InputError("there are two columns " + Quoted(wanted) + ": rename one");
    found = &value;
  }
  return *found;
}

const Json& Cell(const Json& row, const std::string& name) {
  const Json& value = Lookup(row, name);
  if (!value.is_null()) return value;
  throw InputError("the row has no " + Quoted(name) + ": add it, or remove the row");
}

const std::string& TextCell(const Json& row, const std::string& name) {
  const Json& value = Cell(row, name);
  if (value.is_string()) return *StringIn(value);
  throw InputError(Quoted(name) + " must be a string in quotes, not " + Quoted(DumpJson(value)));
}

// A CSV file holds a list as its JSON text.
Json AsList(Json value, const std::string& name) {
  if (const std::string* text = StringIn(value)) {
    value = IsBlankText(*text) ? Json::array() : ParseJson(*text, Quoted(name));
  }
  if (value.is_array()) return value;
  throw InputError(Quoted(name) + " must be a list, not " + Quoted(DumpJson(value)));
}

void AppendMessages(const Json& row, const std::string& name, Json::array_t& messages) {
  for (Json& message : AsList(Cell(row, name), name)) {
    const std::string place = "message " + std::to_string(messages.size() + 1);
    if (messages.size() == kMostMessages) {
      throw InputError("the chat has more than " + std::to_string(kMostMessages) +
                       " messages: split it");
    }
    const std::string* role = StringIn(FieldOf(message, "role"));
    if (role == nullptr ||
        !(FieldOf(message, "content").is_string() || FieldOf(message, "tool_calls").is_array())) {
      throw InputError(place + R"( must be like {"role": "user", "content": "some text"})");
    }
    // Templates pass over a role that they do not know, or print it as it is.
    if (std::ranges::count(kRoles, *role) == 0) {
      throw InputError(place + " has the role " + Quoted(*role) +
                       ": use system, user, assistant or tool");
    }
    messages.push_back(std::move(message));
  }
}

}  // namespace

bool IsColumn(std::string_view name, std::string_view wanted) {
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(name),
                                absl::StripAsciiWhitespace(wanted));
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
    wanted.push_back(absl::StrJoin(candidate.names_, " and "));
  return "the columns are " + Quoted(absl::StrJoin(names, ", ")) + ", but the trainer looks for " +
         absl::StrJoin(wanted, ", or ") +
         ": name yours in text_column, in prompt_column and completion_column, or in "
         "messages_column";
}

Example Columns::Encode(const Json& row, const TextEncoder& encoder, size_t most_tokens) const {
  if (kind_ == Kind::kText) {
    const std::string& text = TextCell(row, names_[0]);
    return IsBlankText(text) ? Example() : encoder.EncodeText(text);
  }
  if (kind_ == Kind::kCompletion && !Cell(row, names_[0]).is_array()) {
    const std::string& completion = TextCell(row, names_[1]);
    if (IsBlankText(completion)) {
      throw InputError(Quoted(names_[1]) + " is empty: fill it in, or remove the row");
    }
    const std::string& prompt = TextCell(row, names_[0]);
    Example example = encoder.EncodeCompletion(prompt, completion);
    example.has_empty_prompt = prompt.empty();
    return example;
  }

  Json::array_t messages;
  if (kind_ == Kind::kCompletion) AppendMessages(row, names_[0], messages);
  const size_t first_learnt = messages.size();
  AppendMessages(row, names_.back(), messages);
  if (std::none_of(messages.begin() + first_learnt, messages.end(),
                   [](const Json& message) { return FieldOf(message, "role") == "assistant"; })) {
    throw InputError(Quoted(names_.back()) +
                     " has no assistant's message to learn from: add one, or remove the row");
  }
  Json tools = Lookup(row, "tools");
  if (!tools.is_null()) tools = AsList(std::move(tools), "tools");
  if (tools.empty()) tools = nullptr;
  Example example =
      encoder.EncodeChat(std::move(messages), std::move(tools), first_learnt, most_tokens);
  if (std::ranges::count(example.is_target, true) == 0) {
    throw InputError(
        "the model's chat template leaves out the assistant's messages: give the data "
        "a prompt and a completion column");
  }
  return example;
}

}  // namespace muster
