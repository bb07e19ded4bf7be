#include "trainer/data/chat/builtins.h"

#include <algorithm>
#include <ctime>

#include "absl/strings/str_join.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster::jinja {
namespace {

[[noreturn]] void Unsupported(const char* what, std::string_view name) {
  throw Fault(std::string(what) + " " + Quoted(name) + " is not supported");
}

bool IsPythonSpace(std::string_view character) {
  return IsWhiteSpace(character) || (character[0] >= '\x1C' && character[0] <= '\x1F');
}

std::string Strip(std::string_view text, const Value& characters, bool left, bool right) {
  const auto goes = [&](std::string_view character) {
    return characters.has_value() ? AsString(characters).find(character) != text.npos
                                  : IsPythonSpace(character);
  };
  while (left && !text.empty() && goes(FirstCharacter(text))) {
    text.remove_prefix(FirstCharacter(text).size());
  }
  while (right && !text.empty() && goes(LastCharacter(text))) {
    text.remove_suffix(LastCharacter(text).size());
  }
  return std::string(text);
}

Value::List SplitAt(std::string_view text, const std::string& separator, const Value& most) {
  if (separator.empty()) throw Fault("the separator is empty");
  Value::List parts;
  for (int64_t left = most.has_value() ? AsInteger(most) : -1; left != 0; --left) {
    const size_t at = text.find(separator);
    if (at == text.npos) break;
    parts.emplace_back(std::string(text.substr(0, at)));
    CheckListSize(parts.size());
    text.remove_prefix(at + separator.size());
  }
  parts.emplace_back(std::string(text));
  return parts;
}

Value::List SplitAtSpaces(const std::string& text) {
  Value::List words;
  std::string word;
  for (const Value& character : ItemsOf(text + " ")) {
    if (!IsPythonSpace(*character.string())) {
      word += *character.string();
    } else if (!word.empty()) {
      words.emplace_back(std::move(word));
      word.clear();
    }
  }
  return words;
}

std::string JoinItems(const Value::List& items, const std::string& separator) {
  CheckTextSize(static_cast<double>(items.size()) * separator.size());
  std::vector<std::string> parts;
  parts.reserve(items.size());
  for (const Value& item : items) parts.push_back(TextOf(item));
  return absl::StrJoin(parts, separator);
}

Value CallStringMethod(const std::string& name, const std::string& text,
                       const Arguments& arguments) {
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    return Strip(text, arguments.Bind({"chars"})[0], name != "rstrip", name != "lstrip");
  }
  if (name == "startswith" || name == "endswith") {
    const Value given = arguments.Bind({"affix"})[0];
    return std::ranges::any_of(
        given->is_array() ? ItemsOf(given) : Value::List{given}, [&](const Value& v) {
          return name == "startswith" ? text.starts_with(AsString(v)) : text.ends_with(AsString(v));
        });
  }
  if (name == "split") {
    const Value::List given = arguments.Bind({"sep", "maxsplit"});
    if (!given[0].has_value() && !given[1].has_value()) return SplitAtSpaces(text);
    return SplitAt(text, AsString(given[0]), given[1]);
  }
  if (name == "replace") {
    const Value::List given = arguments.Bind({"old", "new", "count"});
    return JoinItems(SplitAt(text, AsString(given[0]), given[2]), AsString(given[1]));
  }
  if (name == "join") return JoinItems(ItemsOf(arguments.Bind({"items"})[0]), text);
  if (name != "lower" && name != "upper" && name != "capitalize") Unsupported("the method", name);
  arguments.Bind({});
  if (name != "capitalize" || text.empty()) return WithCase(text, name == "upper");
  const std::string_view first = FirstCharacter(text);
  return WithCase(first, true) + WithCase(text.substr(first.size()), false);
}

// select, reject, selectattr and rejectattr.
Value Select(const std::string& name, const Value& operand, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  const Value::List& given = arguments.positional;
  if (given.size() < test) throw Fault(name + " needs an attribute");
  Arguments rest = {.named = arguments.named};
  if (given.size() > test) rest.positional.assign(given.begin() + test + 1, given.end());
  Value::List kept;
  for (const Value& item : ItemsOf(operand)) {
    const Value subject = test == 1 ? ItemAt(item, given[0]) : item;
    const bool passes =
        given.size() > test ? ApplyTest(AsString(given[test]), subject, rest) : IsTrue(subject);
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

Value Map(const Value& operand, const Arguments& arguments) {
  const Value::List given = arguments.Bind({"filter", "attribute"});
  Value::List items = ItemsOf(operand);
  for (Value& item : items) {
    item =
        given[0].has_value() ? ApplyFilter(AsString(given[0]), item, {}) : ItemAt(item, given[1]);
  }
  return items;
}

void ReplaceUndefinedByNull(Json& json) {
  if (json.is_discarded()) json = nullptr;
  if (json.is_structured()) std::for_each(json.begin(), json.end(), ReplaceUndefinedByNull);
}

Value ToJson(const Value& operand, const Arguments& arguments) {
  const Value::List given = arguments.Bind({"ensure_ascii", "indent"});
  if (IsTrue(given[0])) Unsupported("the argument", "ensure_ascii");
  if (operand.is_undefined()) throw Fault("an undefined value has no JSON");
  Json json = *operand;
  ReplaceUndefinedByNull(json);
  if (!given[1].has_value()) return DumpJson(json);
  if (AsInteger(given[1]) < 0 || AsInteger(given[1]) > 16) throw Fault("indent must be 0 to 16");
  return DumpJson(json, AsInteger(given[1]));
}

Value Range(const Arguments& arguments) {
  Value::List given = arguments.Bind({"start", "stop", "step"});
  if (given[1].is_undefined()) given = {int64_t{0}, given[0], {}};
  const int64_t stop = AsInteger(given[1]);
  const int64_t step = given[2].has_value() ? AsInteger(given[2]) : 1;
  Value::List numbers;
  for (int64_t i = AsInteger(given[0]); step > 0 ? i < stop : i > stop; i += step) {
    numbers.emplace_back(i);
    CheckListSize(numbers.size());
  }
  return numbers;
}

// Never today: the data must be the same when a run resumes. Llama 3 falls back on this date.
Value FormatDate(const std::string& format) {
  std::tm date = {.tm_mday = 26, .tm_mon = 6, .tm_year = 2024 - 1900};
  timegm(&date);
  char text[256];
  return std::string(text, std::strftime(text, sizeof text, format.c_str(), &date));
}

}  // namespace

Value::List Arguments::Bind(std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) throw Fault("a call has too many arguments");
  Value::List values = positional;
  values.resize(parameters.size());
  for (const auto& [name, value] : named) {
    const auto* parameter = std::ranges::find(parameters, name);
    if (parameter == parameters.end()) Unsupported("the argument", name);
    values[parameter - parameters.begin()] = value;
  }
  return values;
}

Value CallFunction(const std::string& name, const Arguments& arguments) {
  if (name == "raise_exception") {
    throw InputError("the model's chat template rejects the messages: " +
                     Quoted(TextOf(arguments.Bind({"message"})[0])));
  }
  if (name == "range") return Range(arguments);
  if (name == "strftime_now") return FormatDate(AsString(arguments.Bind({"format"})[0]));
  if ((name == "namespace" || name == "dict") && arguments.positional.empty())
    return arguments.named;
  Unsupported("the function", name);
}

Value CallMethod(const std::string& name, const Value& owner, const Arguments& arguments) {
  if (owner.string()) return CallStringMethod(name, *owner.string(), arguments);
  if (!owner->is_object()) {
    throw Fault("the method " + Quoted(name) + " is not supported on " + TypeName(owner));
  }
  if (name == "get") {
    const Value::List given = arguments.Bind({"key", "default"});
    const Value item = ItemAt(owner, given[0]);
    return !item.is_undefined() ? item : given[1].is_undefined() ? Value(Json()) : given[1];
  }
  if (name != "items" && name != "keys" && name != "values") Unsupported("the method", name);
  arguments.Bind({});
  Value::List items;
  for (const auto& member : owner->items()) {
    const Value key = member.key();
    const Value value = owner.Part(member.value());
    items.push_back(name == "keys"     ? key
                    : name == "values" ? value
                                       : Value(Value::List{key, value}));
  }
  return items;
}

Value ApplyFilter(const std::string& name, const Value& operand, const Arguments& arguments) {
  if (name == "trim") return CallStringMethod("strip", TextOf(operand), arguments);
  if (name == "lower" || name == "upper" || name == "capitalize" || name == "replace") {
    return CallStringMethod(name, TextOf(operand), arguments);
  }
  if (name == "tojson") return ToJson(operand, arguments);
  if (name == "join") return JoinItems(ItemsOf(operand), TextOf(arguments.Bind({"d"})[0]));
  if (name == "map") return Map(operand, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr") {
    return Select(name, operand, arguments);
  }
  if (name == "default" || name == "d") {
    const Value::List given = arguments.Bind({"default_value", "boolean"});
    return operand.is_undefined() || (IsTrue(given[1]) && !IsTrue(operand)) ? given[0] : operand;
  }
  if (arguments.positional.empty() && arguments.named.empty()) {
    if (name == "length" || name == "count") return LengthOf(operand);
    if (name == "string") return TextOf(operand);
    if (name == "safe") return operand;
    if (name == "list") return ItemsOf(operand);
    if (name == "first") return ItemAt(ItemsOf(operand), int64_t{0});
    if (name == "last") return ItemAt(ItemsOf(operand), int64_t{-1});
    if (name == "reverse") return SliceOf(operand, {}, {}, int64_t{-1});
    if (name == "items")
      return operand.is_undefined() ? Value(Json::array()) : CallMethod(name, operand, {});
  }
  Unsupported("the filter", name);
}

bool ApplyTest(const std::string& name, const Value& operand, const Arguments& arguments) {
  const Value other = arguments.Bind({"other"})[0];
  if (name == "defined") return !operand.is_undefined();
  if (name == "undefined") return operand.is_undefined();
  if (name == "none") return operand->is_null();
  if (name == "string") return operand.string() != nullptr;
  if (name == "mapping") return operand->is_object();
  if (name == "boolean") return operand->is_boolean();
  if (name == "integer") return operand->is_number_integer();
  if (name == "number") return operand->is_number() || operand->is_boolean();
  if (name == "true" || name == "false") return *operand == (name == "true");
  if (name == "iterable" || name == "sequence") {
    return operand->is_structured() || operand.string() || operand.is_undefined();
  }
  if (name == "odd" || name == "even") return (AsInteger(operand) % 2 == 0) == (name == "even");
  if (name == "equalto" || name == "eq" || name == "==")
    return IsTrue(Operate("==", operand, other));
  if (name == "ne" || name == "!=") return IsTrue(Operate("!=", operand, other));
  if (name == "in") return IsTrue(Operate("in", operand, other));
  Unsupported("the test", name);
}

}  // namespace muster::jinja
