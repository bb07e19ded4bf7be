#include "trainer/data/chat/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/text/printable.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster::jinja {
namespace {

// Python's repr, which a list or a mapping shows its parts by.
std::string Representation(const Value& value) {
  if (!value.string()) return TextOf(value);
  const std::string& text = *value.string();
  const bool has_only_single = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char quote = has_only_single ? '"' : '\'';
  std::string result(1, quote);
  for (const unsigned char c : text) {
    if (c == static_cast<unsigned char>(quote) || c == '\\') {
      result += {'\\', static_cast<char>(c)};
    } else if (const size_t at = std::string_view("\n\r\t").find(c); at != text.npos) {
      result += {'\\', "nrt"[at]};
    } else if (c < ' ' || c == 0x7F) {
      absl::StrAppendFormat(&result, "\\x%02x", c);
    } else {
      result += static_cast<char>(c);
    }
  }
  return result + quote;
}

[[noreturn]] void Mismatch(std::string_view symbol, const Value& left, const Value& right) {
  throw Fault(Quoted(symbol) + " does not apply to " + TypeName(left) + " and " + TypeName(right));
}

// In Python a truth value is also a number.
Value Numeric(const Value& value) {
  return value->is_boolean() ? Value(int64_t{value->get<bool>()}) : value;
}

// Unlike the library's, it ignores the order of a mapping, and takes two undefined values as equal.
bool Equal(const Json& left, const Json& right) {
  if (left.type() != right.type() || !left.is_structured()) {
    return left == right || (left.is_discarded() && right.is_discarded());
  }
  if (left.is_array())
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), Equal);
  return left.size() == right.size() &&
         std::ranges::all_of(left.get_ref<const Json::object_t&>(), [&](const auto& member) {
           const Json* other = FindField(right, member.first);
           return other != nullptr && Equal(member.second, *other);
         });
}

Value Calculate(std::string_view symbol, const Value& left, const Value& right) {
  const auto a = left->get<double>();
  const auto b = right->get<double>();
  if (b == 0 && (symbol == "/" || symbol == "//" || symbol == "%")) throw Fault("it divides by 0");
  if (symbol == "/") return Json(a / b);
  const double result = symbol == "+"    ? a + b
                        : symbol == "-"  ? a - b
                        : symbol == "*"  ? a * b
                        : symbol == "//" ? std::floor(a / b)
                                         : a - b * std::floor(a / b);
  if (left->is_number_float() || right->is_number_float()) return Json(result);
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= 0x1p53) {
    throw Fault("a number is too large");
  }
  return static_cast<int64_t>(result);
}

bool Compare(std::string_view symbol, const Value& left, const Value& right) {
  const bool are_strings = left.string() && right.string();
  if (!are_strings && !(left->is_number() && right->is_number())) Mismatch(symbol, left, right);
  const std::partial_ordering order = are_strings ? *left.string() <=> *right.string()
                                                  : left->get<double>() <=> right->get<double>();
  return (order < 0 && symbol[0] == '<') || (order > 0 && symbol[0] == '>') ||
         (order == 0 && symbol.ends_with('='));
}

bool Contains(const Value& whole, const Value& part) {
  if (whole.string()) return whole.string()->find(AsString(part)) != std::string::npos;
  if (whole->is_object()) return part.string() && !ItemAt(whole, part).is_undefined();
  return std::ranges::any_of(ItemsOf(whole),
                             [&](const Value& item) { return Equal(*item, *part); });
}

}  // namespace

void CheckTextSize(double bytes) {
  if (bytes > 64 << 20) throw Fault("it makes a text of more than 64 MiB");
}

void CheckListSize(double items) {
  if (items > 1 << 20) throw Fault("it makes a list of more than 1048576 items");
}

std::string TypeName(const Value& value) {
  if (value.string()) return "a string";
  if (value->is_array()) return "a list";
  if (value->is_object()) return "a mapping";
  if (value->is_boolean()) return "a truth value";
  if (value->is_number()) return "a number";
  return value->is_null() ? "none" : "an undefined value";
}

bool IsTrue(const Value& value) {
  if (value->is_boolean()) return value->get<bool>();
  if (value->is_number()) return *value != 0;
  if (value.string()) return !value.string()->empty();
  return value.has_value() && LengthOf(value) > 0;
}

std::string TextOf(const Value& value) {
  if (value.string()) return *value.string();
  if (value->is_boolean()) return IsTrue(value) ? "True" : "False";
  if (value->is_number()) return DumpJson(*value);
  if (!value.has_value()) return value->is_null() ? "None" : "";
  std::vector<std::string> parts;
  if (value->is_array()) {
    for (const Value& item : ItemsOf(value)) parts.push_back(Representation(item));
    return "[" + absl::StrJoin(parts, ", ") + "]";
  }
  for (const auto& [key, item] : value->items()) {
    parts.push_back(Representation(key) + ": " + Representation(value.Part(item)));
  }
  return "{" + absl::StrJoin(parts, ", ") + "}";
}

const std::string& AsString(const Value& value) {
  if (!value.string()) throw Fault("it needs a string, not " + TypeName(value));
  return *value.string();
}

int64_t AsInteger(const Value& value) {
  if (!value->is_number_integer()) throw Fault("it needs a whole number, not " + TypeName(value));
  if (std::abs(value->get<double>()) >= 0x1p53) throw Fault("a number is too large");
  return value->get<int64_t>();
}

Value::List ItemsOf(const Value& value) {
  CheckListSize(LengthOf(value));
  Value::List items;
  if (value->is_array()) {
    for (const Json& item : *value) items.push_back(value.Part(item));
  } else if (value->is_object()) {
    for (const auto& member : value->items()) items.emplace_back(member.key());
  } else if (value.string()) {
    for (std::string_view rest = *value.string(); !rest.empty();) {
      items.emplace_back(std::string(FirstCharacter(rest)));
      rest.remove_prefix(FirstCharacter(rest).size());
    }
  }
  return items;
}

int64_t LengthOf(const Value& value) {
  if (value->is_structured()) return std::ssize(*value);
  if (value.is_undefined()) return 0;
  if (!value.string()) throw Fault(TypeName(value) + " has no items");
  return std::ssize(*value.string()) - std::ranges::count_if(*value.string(), ContinuesCharacter);
}

Value ItemAt(const Value& owner, const Value& key) {
  if (owner.is_undefined()) throw Fault("it asks an undefined value for " + Quoted(TextOf(key)));
  if (key.string()) {
    const Json* field = FindField(*owner, *key.string());
    return field != nullptr ? owner.Part(*field) : Value();
  }
  if (!key->is_number_integer() || (!owner->is_array() && !owner.string())) return {};
  const int64_t length = LengthOf(owner);
  const int64_t index = key->get<int64_t>() + (*key < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  return owner->is_array() ? owner.Part(owner->at(index)) : ItemsOf(owner)[index];
}

Value SliceOf(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!owner->is_array() && !owner.string()) throw Fault(TypeName(owner) + " cannot be sliced");
  const Value::List items = ItemsOf(owner);
  const int64_t length = std::ssize(items);
  const int64_t stride = step.has_value() ? AsInteger(step) : 1;
  if (stride == 0) throw Fault("a slice has the step 0");
  const int64_t low = stride > 0 ? 0 : -1;
  const int64_t high = low + length;
  const auto bound = [&](const Value& given, int64_t fallback) {
    if (!given.has_value()) return fallback;
    return std::clamp(AsInteger(given) + (AsInteger(given) < 0 ? length : 0), low, high);
  };
  const int64_t end = bound(stop, stride > 0 ? high : low);
  Value::List slice;
  std::string text;
  for (int64_t i = bound(start, stride > 0 ? low : high); stride > 0 ? i < end : i > end;
       i += stride) {
    if (owner->is_array()) {
      slice.push_back(items[i]);
    } else {
      text += *items[i].string();
    }
  }
  return owner->is_array() ? Value(slice) : Value(std::move(text));
}

Value Operate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~" || (symbol == "+" && left.string() && right.string())) {
    return TextOf(left) + TextOf(right);
  }
  if (symbol == "in") return Contains(right, left);
  const Value a = Numeric(left);
  const Value b = Numeric(right);
  if (symbol == "==" || symbol == "!=") return Equal(*a, *b) == (symbol == "==");
  if (symbol[0] == '<' || symbol[0] == '>') return Compare(symbol, a, b);
  if (a->is_number() && b->is_number()) return Calculate(symbol, a, b);
  if (symbol == "+" && a->is_array() && b->is_array()) {
    Json both = *a;
    both.insert(both.end(), b->begin(), b->end());
    return both;
  }
  if (symbol == "*" && a.string() && b->is_number_integer()) {
    CheckTextSize(b->get<double>() * a.string()->size());
    std::string text;
    for (int64_t i = 0; i < b->get<int64_t>() && !a.string()->empty(); ++i) text += *a.string();
    return text;
  }
  Mismatch(symbol, left, right);
}

}  // namespace muster::jinja
