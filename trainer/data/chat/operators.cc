#include "trainer/data/chat/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "common/training/strings.h"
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
    constexpr std::string_view kHex = "0123456789abcdef";
    if (c == static_cast<unsigned char>(quote) || c == '\\') {
      result += {'\\', static_cast<char>(c)};
    } else if (const size_t at = std::string_view("\n\r\t").find(c); at != text.npos) {
      result += {'\\', "nrt"[at]};
    } else if (c < ' ' || c == 0x7F) {
      result += {'\\', 'x', kHex[c >> 4], kHex[c & 0xF]};
    } else {
      result += static_cast<char>(c);
    }
  }
  return result + quote;
}

[[noreturn]] void Mismatch(std::string_view symbol, const Value& left, const Value& right) {
  throw Fault(Excerpt(symbol) + " does not apply to " + TypeName(left) + " and " + TypeName(right));
}

// In Python a truth value is also a number.
Value Numeric(const Value& value) {
  return value.boolean() ? Value(int64_t{*value.boolean()}) : value;
}

Value Calculate(std::string_view symbol, const Value& left, const Value& right) {
  const double a = *left.number();
  const double b = *right.number();
  if (b == 0 && (symbol == "/" || symbol == "//" || symbol == "%")) throw Fault("it divides by 0");
  if (symbol == "/") return a / b;
  const double result = symbol == "+"    ? a + b
                        : symbol == "-"  ? a - b
                        : symbol == "*"  ? a * b
                        : symbol == "//" ? std::floor(a / b)
                                         : a - b * std::floor(a / b);
  if (!left.integer() || !right.integer()) return result;
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= 0x1p53) {
    throw Fault("a number is too large");
  }
  return static_cast<int64_t>(result);
}

bool Compare(std::string_view symbol, const Value& left, const Value& right) {
  const bool are_strings = left.string() && right.string();
  if (!are_strings && !(left.number() && right.number())) Mismatch(symbol, left, right);
  const std::partial_ordering order =
      are_strings ? *left.string() <=> *right.string() : *left.number() <=> *right.number();
  return (order < 0 && symbol[0] == '<') || (order > 0 && symbol[0] == '>') ||
         (order == 0 && symbol.ends_with('='));
}

bool Contains(const Value& whole, const Value& part) {
  if (whole.string()) return whole.string()->find(AsString(part)) != std::string::npos;
  if (whole.members()) return part.string() && !whole[*part.string()].is_absent();
  return std::ranges::count(ItemsOf(whole), part) > 0;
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
  if (value.list()) return "a list";
  if (value.members()) return "a mapping";
  if (value.boolean()) return "a truth value";
  if (value.number()) return "a number";
  return value.is_null() ? "none" : "an undefined value";
}

bool IsTrue(const Value& value) {
  if (value.boolean()) return *value.boolean();
  if (value.number()) return *value.number() != 0;
  if (value.string()) return !value.string()->empty();
  return value.has_value() && LengthOf(value) > 0;
}

std::string TextOf(const Value& value) {
  if (value.string()) return *value.string();
  if (value.boolean()) return *value.boolean() ? "True" : "False";
  if (value.number()) return value.Dump();
  if (!value.has_value()) return value.is_null() ? "None" : "";
  std::vector<std::string> parts;
  if (value.list()) {
    for (const Value& item : *value.list()) parts.push_back(Representation(item));
    return "[" + Joined(parts) + "]";
  }
  for (const auto& [key, item] : *value.members()) {
    parts.push_back(Representation(key) + ": " + Representation(item));
  }
  return "{" + Joined(parts) + "}";
}

const std::string& AsString(const Value& value) {
  if (!value.string()) throw Fault("it needs a string, not " + TypeName(value));
  return *value.string();
}

int64_t AsInteger(const Value& value) {
  if (!value.integer()) throw Fault("it needs a whole number, not " + TypeName(value));
  if (std::abs(*value.number()) >= 0x1p53) throw Fault("a number is too large");
  return *value.integer();
}

Value::List ItemsOf(const Value& value) {
  if (value.list()) return *value.list();
  CheckListSize(LengthOf(value));
  Value::List items;
  if (value.members()) {
    for (const auto& member : *value.members()) items.emplace_back(member.first);
  } else if (value.string()) {
    for (std::string_view rest = *value.string(); !rest.empty();) {
      items.emplace_back(std::string(FirstCharacter(rest)));
      rest.remove_prefix(FirstCharacter(rest).size());
    }
  }
  return items;
}

int64_t LengthOf(const Value& value) {
  if (value.list()) return std::ssize(*value.list());
  if (value.members()) return std::ssize(*value.members());
  if (value.is_absent()) return 0;
  if (!value.string()) throw Fault(TypeName(value) + " has no items");
  return std::ssize(*value.string()) - std::ranges::count_if(*value.string(), ContinuesCharacter);
}

Value ItemAt(const Value& owner, const Value& key) {
  if (owner.is_absent()) throw Fault("it asks an undefined value for " + Excerpt(TextOf(key)));
  if (key.string()) return owner[*key.string()];
  if (!key.integer() || (!owner.list() && !owner.string())) return {};
  const int64_t length = LengthOf(owner);
  const int64_t index = *key.integer() + (*key.integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  return owner.list() ? (*owner.list())[index] : ItemsOf(owner)[index];
}

Value SliceOf(const Value& owner, const Value& start, const Value& stop, const Value& step) {
  if (!owner.list() && !owner.string()) throw Fault(TypeName(owner) + " cannot be sliced");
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
    if (owner.list()) {
      slice.push_back(items[i]);
    } else {
      text += *items[i].string();
    }
  }
  return owner.list() ? Value(std::move(slice)) : Value(std::move(text));
}

Value Operate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~" || (symbol == "+" && left.string() && right.string())) {
    return TextOf(left) + TextOf(right);
  }
  if (symbol == "in") return Contains(right, left);
  const Value a = Numeric(left);
  const Value b = Numeric(right);
  if (symbol == "==" || symbol == "!=") return (a == b) == (symbol == "==");
  if (symbol[0] == '<' || symbol[0] == '>') return Compare(symbol, a, b);
  if (a.number() && b.number()) return Calculate(symbol, a, b);
  if (symbol == "+" && a.list() && b.list()) {
    Value::List both = *a.list();
    both.insert(both.end(), b.list()->begin(), b.list()->end());
    return both;
  }
  if (symbol == "*" && a.string() && b.integer()) {
    CheckTextSize(*b.number() * a.string()->size());
    std::string text;
    for (int64_t i = 0; i < *b.integer() && !a.string()->empty(); ++i) text += *a.string();
    return text;
  }
  Mismatch(symbol, left, right);
}

}  // namespace muster::jinja
