#include "common/config/document.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::config {
namespace {

using Kind = Value::Kind;

std::string Describe(const Value& value) {
  if (value.kind == Kind::kText) {
    // The rest of a URL may hold a password.
    const size_t scheme_end = value.text.find("://");
    return Quoted(scheme_end == std::string::npos ? value.text
                                                  : value.text.substr(0, scheme_end) + "://...");
  }
  if (value.kind == Kind::kNull) return "empty";
  return value.kind == Kind::kList ? "a list" : "a block of keys";
}

// With `any_spelling`, as ReadKeys would match it.
Value* FindChild(Value& map, std::string_view key, bool any_spelling) {
  const auto found = std::ranges::find_if(map.children, [&](const Value& child) {
    return child.key == key || (any_spelling && CanonicalKey(child.key) == CanonicalKey(key));
  });
  return found == map.children.end() ? nullptr : &*found;
}

void Record(absl::Status& status, const Value& where, std::string_view path,
            std::string_view problem) {
  const std::string subject = path.empty() ? "the file" : absl::StrCat("`", Printable(path), "`");
  status.Update(
      absl::InvalidArgumentError(absl::StrCat(where.origin, ": ", subject, " ", problem)));
}

}  // namespace

std::string CanonicalKey(std::string_view key) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(key), {{"-", "_"}});
}

void Field::Fail(std::string_view problem) const { Record(*status_, *value_, path_, problem); }

void Field::Expected(std::string_view what) const {
  Fail(absl::StrCat("must be ", what, ", not ", Describe(*value_)));
}

Field Field::Child(const Value& child, std::string_view name) const {
  return {child, absl::StrCat(path_, path_.empty() ? "" : ".", name.substr(0, 256)), *status_};
}

bool Field::Is(std::string_view word) const {
  return absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(value_->text), word);
}

std::string Field::Text() const {
  if (value_->kind == Kind::kMap) {
    Fail("must be text, not a block of keys; put quotes around text that holds \": \" or braces");
  } else if (value_->kind != Kind::kText) {
    Expected("text");
  }
  return value_->text;
}

int64_t Field::Integer(int64_t min, int64_t max) const {
  const std::string& text = value_->text;
  int64_t integer = 0;
  bool parsed = absl::StartsWithIgnoreCase(text, "0x") ? absl::SimpleHexAtoi(text, &integer)
                                                       : absl::SimpleAtoi(text, &integer);
  // Generated files write 1000 as 1e3 or 1000.0. Three decimals may be a thousands separator.
  const bool is_ambiguous = text.size() > 4 && text[text.size() - 4] == '.';
  if (double number = 0; !parsed && !is_ambiguous && absl::SimpleAtod(text, &number) &&
                         std::abs(number) < 0x1p53 && number == std::floor(number)) {
    integer = static_cast<int64_t>(number);
    parsed = true;
  }
  if (parsed && min <= integer && integer <= max) return integer;
  const bool is_unbounded = min == INT64_MIN && max == INT64_MAX;
  Expected(is_unbounded ? "a whole number"
                        : absl::StrCat("a whole number from ", min, " to ", max));
  return std::clamp<int64_t>(0, min, max);
}

double Field::Number() const {
  double number = 0;
  if (absl::SimpleAtod(value_->text, &number) && std::isfinite(number)) return number;
  Expected("a number such as 0.5 or 2e-4");
  return 0;
}

bool Field::Boolean() const {
  if (Is("true") || Is("yes") || Is("on") || Is("1")) return true;
  if (!(Is("false") || Is("no") || Is("off") || Is("0"))) Expected("true or false");
  return false;
}

int64_t Field::Bytes() const {
  const std::optional<int64_t> bytes = ParseBytes(value_->text);
  if (!bytes) Expected("a size with a unit, such as 16GiB or 512MiB");
  return bytes.value_or(0);
}

absl::Duration Field::Duration() const {
  const std::optional<absl::Duration> duration = ParseDuration(value_->text);
  if (!duration) Fail(ProblemWithDuration(value_->text, Describe(*value_)));
  return duration.value_or(absl::ZeroDuration());
}

std::string Field::Choice(const std::vector<std::string_view>& words) const {
  for (const std::string_view word : words) {
    if (Is(word)) return std::string(word);
  }
  std::string problem = absl::StrCat("must be ", Alternatives(words), ", not ", Describe(*value_));
  if (value_->kind == Kind::kText) {
    absl::StrAppend(&problem, "; did you mean `", Nearest(value_->text, words), "`?");
  }
  Fail(problem);
  return std::string(words.front());
}

std::vector<Field> Field::Items() const {
  if (!IsList()) return {*this};
  std::vector<Field> items;
  items.reserve(value_->children.size());
  for (const Value& item : value_->children) items.push_back(Field(item, path_, *status_));
  return items;
}

bool Field::ExpectMap() const {
  if (value_->kind == Kind::kMap) return true;
  if (value_->kind != Kind::kNull) Expected("a block of `key: value` lines");
  return false;
}

std::map<std::string, std::string> Field::TextMap() const {
  std::map<std::string, std::string> map;
  if (!ExpectMap()) return map;
  for (const Value& child : value_->children) {
    map[child.key] = child.kind == Kind::kNull ? "" : Child(child, child.key).Text();
  }
  return map;
}

std::vector<std::pair<std::string, Field>> Field::Entries() const {
  std::vector<std::pair<std::string, Field>> entries;
  if (!ExpectMap()) return entries;
  for (const Value& child : value_->children)
    entries.emplace_back(child.key, Child(child, child.key));
  return entries;
}

void Field::ReadKeys(const std::vector<Key>& keys, const std::vector<std::string>& nested) const {
  if (!ExpectMap()) return;
  std::set<std::string> seen;
  for (const Value& child : value_->children) {
    if (!status_->ok()) return;
    const std::string name = CanonicalKey(child.key);
    const auto key = std::ranges::find(keys, name, &Key::name);
    if (!seen.insert(name).second) {
      Child(child, name).Fail("is given twice; keep one");
    } else if (key != keys.end()) {
      if (child.kind != Kind::kNull) key->read(Child(child, name));
    } else if (!child.is_template || !path_.empty()) {
      std::vector<std::string_view> names;
      names.reserve(keys.size());
      for (const Key& known : keys) names.push_back(known.name);
      for (const std::string_view path : nested) names.push_back(path.substr(path.find('.') + 1));
      const auto nearest = std::ranges::find(names, Nearest(name, names)) - names.begin();
      const std::string_view meant = nearest < std::ssize(keys)
                                         ? names[nearest]
                                         : std::string_view(nested[nearest - keys.size()]);
      Child(child, child.key.substr(0, 64))
          .Fail(absl::StrCat("is not a known key; did you mean `", meant, "`?"));
    }
  }
}

absl::StatusOr<Document> Document::Parse(std::string_view text, std::string_view file_name) {
  ASSIGN_OR_RETURN(Value root, ParseYaml(text, file_name));
  return Document(std::move(root));
}

absl::StatusOr<Document> Document::Load(const fs::path& path) {
  const absl::StatusOr<std::string> text = ReadFile(path, kMaxFileBytes);
  if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
  return Parse(*text, path.native());
}

void Document::Set(std::span<const std::string> path, Value value,
                   const std::vector<std::string>& free_maps) {
  Value* node = &root_;
  for (const std::string& key : path) {
    if (key == "+" && &key == &path.back() && node != &root_ && node->kind != Kind::kMap) {
      if (node->kind == Kind::kText) node->children = {Value(*node)};
      node->kind = Kind::kList;
      node->children.push_back(std::move(value));
      return;
    }
    if (node->kind == Kind::kNull) node->kind = Kind::kMap;
    if (node->kind != Kind::kMap) {
      return node == &root_ ? void(root().ExpectMap())
                            : Record(status_, value, node->key, "has no fields to set");
    }
    Value* child =
        FindChild(*node, key, std::ranges::count(free_maps, CanonicalKey(node->key)) == 0);
    node = child != nullptr
               ? child
               : &node->children.emplace_back(Value{.key = key, .origin = value.origin});
  }
  value.key = node->key;
  *node = std::move(value);
}

void Document::FailAt(std::string_view dotted_path, std::string_view problem) {
  Value* closest = &root_;
  for (const std::string_view key : absl::StrSplit(dotted_path, '.')) {
    Value* child = FindChild(*closest, key, /*any_spelling=*/true);
    if (child == nullptr) break;
    closest = child;
  }
  Record(status_, *closest, dotted_path, problem);
}

}  // namespace muster::config
