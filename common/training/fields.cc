#include "common/training/fields.h"

#include <algorithm>

#include "common/training/input_error.h"
#include "common/training/strings.h"

namespace muster {
namespace {

std::string Shown(const JsonValue& value) {
  if (value.string()) return Excerpt(*value.string());
  return value.members() ? "{...}" : value.list() ? "[...]" : value.Dump();
}

}  // namespace

JsonFields::JsonFields(JsonValue object, std::string place)
    : object_(std::move(object)), place_(std::move(place)) {
  if (!object_.members())
    throw InputError(place_ + " must be a JSON object, not " + Shown(object_));
}

bool JsonFields::Flag(std::string_view name, bool fallback) const {
  if (!Has(name)) return fallback;
  if (!object_[name].boolean()) Expect(name, "true or false");
  return *object_[name].boolean();
}

int64_t JsonFields::Integer(std::string_view name, int64_t least, int64_t most,
                            std::optional<int64_t> fallback) const {
  if (!Has(name) && fallback) return *fallback;
  const int64_t* value = object_[name].integer();
  if (!value || *value < least || *value > most) {
    Expect(name, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
  }
  return *value;
}

double JsonFields::Number(std::string_view name, double least, double most,
                          std::optional<double> fallback) const {
  if (!Has(name) && fallback) return *fallback;
  const std::optional<double> value = object_[name].number();
  if (!value || *value < least || *value > most) {
    Expect(name, "a number from " + Shown(least) + " to " + Shown(most));
  }
  return *value;
}

std::string JsonFields::Text(std::string_view name, std::optional<std::string> fallback) const {
  if (!Has(name) && fallback) return std::move(*fallback);
  if (!object_[name].string()) Expect(name, "a string");
  return *object_[name].string();
}

const JsonValue::List& JsonFields::List(std::string_view name) const {
  static const JsonValue::List kEmpty;
  if (!Has(name)) return kEmpty;
  if (!object_[name].list()) Expect(name, "a list");
  return *object_[name].list();
}

JsonFields JsonFields::Element(std::string_view list_name, const JsonValue& element) const {
  return {element, PlaceOf(list_name)};
}

void JsonFields::AllowOnly(std::initializer_list<std::string_view> names) const {
  for (const auto& [name, value] : *object_.members()) {
    if (value.has_value() && std::ranges::find(names, name) == names.end()) {
      throw InputError(place_ + " has the field " + Excerpt(name) +
                       ", which is not supported: choose another model");
    }
  }
}

void JsonFields::Refuse(std::string_view name, std::string_view advice) const {
  Fail(name, Shown(object_[name]) + " is not supported: " + std::string(advice));
}

void JsonFields::Fail(std::string_view name, std::string_view problem) const {
  throw InputError(PlaceOf(name) + " " + std::string(problem));
}

void JsonFields::Expect(std::string_view name, const std::string& expected) const {
  if (!Has(name)) Fail(name, "is missing: it must be " + expected);
  Fail(name, "must be " + expected + ", not " + Shown(object_[name]));
}

std::string JsonFields::PlaceOf(std::string_view name) const {
  return place_ + (place_.find(':') == std::string::npos ? ": " : ".") + std::string(name);
}

}  // namespace muster
