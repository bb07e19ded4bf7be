// JSON values that are cheap to copy and to compile against. Objects keep their order.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace muster {

class JsonValue {
 public:
  using List = std::vector<JsonValue>;
  using Members = std::vector<std::pair<std::string, JsonValue>>;

  static constexpr size_t kMostDepth = 64;

  // Throws InputError, which starts with `what`: "config.json is not valid JSON: ...".
  static JsonValue Parse(std::string_view text, std::string_view what);

  JsonValue() = default;  // Absent, which is not null.
  JsonValue(std::nullptr_t) : value_(nullptr) {}
  JsonValue(std::same_as<bool> auto value) : value_(value) {}
  JsonValue(int64_t value) : value_(value) {}
  JsonValue(double value) : value_(value) {}
  JsonValue(std::string value) : value_(std::move(value)) {}
  JsonValue(const char* value) : value_(std::string(value)) {}
  JsonValue(List value);
  JsonValue(Members value);

  bool is_absent() const { return std::holds_alternative<std::monostate>(value_); }
  bool is_null() const { return std::holds_alternative<std::nullptr_t>(value_); }
  bool has_value() const { return !is_absent() && !is_null(); }

  // Each gives nothing if the value is of another type.
  const bool* boolean() const { return std::get_if<bool>(&value_); }
  const int64_t* integer() const { return std::get_if<int64_t>(&value_); }
  std::optional<double> number() const;
  const std::string* string() const { return std::get_if<std::string>(&value_); }
  const List* list() const;
  const Members* members() const;

  // The last member of that name, found by a linear search; absent if there is none.
  const JsonValue& operator[](std::string_view name) const;

  bool Is(std::string_view text) const { return string() != nullptr && *string() == text; }
  bool operator==(const JsonValue& other) const;

  // Laid out as by Python's json.dumps. Absent values are written as null.
  std::string Dump(std::optional<int> indent = std::nullopt) const;

 private:
  std::variant<std::monostate, std::nullptr_t, bool, int64_t, double, std::string,
               std::shared_ptr<const List>, std::shared_ptr<const Members>>
      value_;
};

}  // namespace muster
