#include "common/training/fields.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

std::string Shown(const Json& value) {
  if (value.is_string()) return Quoted(*StringIn(value));
  return value.is_object() ? "{...}" : value.is_array() ? "[...]" : DumpJson(value);
}

}  // namespace

JsonFields::JsonFields(const Json& object, std::string place)
    : object_(object), place_(std::move(place)) {
  if (!object.is_object())
    throw InputError(place_ + " must be a JSON object, not " + Shown(object));
}

bool JsonFields::Flag(std::string_view name, bool fallback) const {
  const Json& value = (*this)[name];
  if (value.is_null()) return fallback;
  if (!value.is_boolean()) Expect(name, "true or false");
  return value.get<bool>();
}

int64_t JsonFields::Integer(std::string_view name, int64_t least, int64_t most,
                            std::optional<int64_t> fallback) const {
  const Json& value = (*this)[name];
  if (value.is_null() && fallback) return *fallback;
  if (!value.is_number_integer() || value < least || value > most) {
    Expect(name, absl::StrCat("a whole number from ", least, " to ", most));
  }
  return value.get<int64_t>();
}

double JsonFields::Number(std::string_view name, double least, double most,
                          std::optional<double> fallback) const {
  const Json& value = (*this)[name];
  if (value.is_null() && fallback) return *fallback;
  if (!value.is_number() || value < least || value > most) {
    Expect(name, "a number from " + Shown(least) + " to " + Shown(most));
  }
  return value.get<double>();
}

std::string JsonFields::Text(std::string_view name, std::optional<std::string> fallback) const {
  const Json& value = (*this)[name];
  if (value.is_null() && fallback) return std::move(*fallback);
  if (!value.is_string()) Expect(name, "a string");
  return *StringIn(value);
}

const Json& JsonFields::List(std::string_view name) const {
  const Json& value = (*this)[name];
  if (!value.is_null() && !value.is_array()) Expect(name, "a list");
  return value;
}

JsonFields JsonFields::Element(std::string_view list_name, const Json& element) const {
  return {element, PlaceOf(list_name)};
}

void JsonFields::AllowOnly(std::initializer_list<std::string_view> names) const {
  for (const auto& [name, value] : object_.items()) {
    if (!value.is_null() && std::ranges::find(names, name) == names.end()) {
      throw InputError(place_ + " has the field " + Quoted(name) +
                       ", which is not supported: choose another model");
    }
  }
}

void JsonFields::Refuse(std::string_view name, std::string_view advice) const {
  Fail(name, Shown((*this)[name]) + " is not supported: " + std::string(advice));
}

void JsonFields::Fail(std::string_view name, std::string_view problem) const {
  throw InputError(PlaceOf(name) + " " + std::string(problem));
}

void JsonFields::Expect(std::string_view name, const std::string& expected) const {
  if (!Has(name)) Fail(name, "is missing: it must be " + expected);
  Fail(name, "must be " + expected + ", not " + Shown((*this)[name]));
}

std::string JsonFields::PlaceOf(std::string_view name) const {
  return place_ + (place_.find(':') == std::string::npos ? ": " : ".") + std::string(name);
}

}  // namespace muster
