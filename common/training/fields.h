// Reads an object of one of a model's JSON files, with errors that name the file and the field.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "common/training/json.h"

namespace muster {

// Everything throws InputError. A null field counts as absent, and one without a fallback is
// required. It only refers to the object, which must outlive it.
class JsonFields {
 public:
  // `place` is "config.json" or "config.json: rope_scaling".
  JsonFields(const Json& object, std::string place);
  JsonFields(Json&& object, std::string place) = delete;

  const Json& operator[](std::string_view name) const { return FieldOf(object_, name); }
  bool Has(std::string_view name) const { return !(*this)[name].is_null(); }
  // For the few fields to which null means more than absence.
  bool IsNull(std::string_view name) const { return FindField(object_, name) && !Has(name); }

  bool Flag(std::string_view name, bool fallback) const;
  int64_t Integer(std::string_view name, int64_t least, int64_t most,
                  std::optional<int64_t> fallback = std::nullopt) const;
  double Number(std::string_view name, double least, double most,
                std::optional<double> fallback = std::nullopt) const;
  std::string Text(std::string_view name, std::optional<std::string> fallback = std::nullopt) const;
  const Json& List(std::string_view name) const;  // Empty if absent.
  JsonFields Object(std::string_view name) const { return Element(name, (*this)[name]); }
  JsonFields Element(std::string_view list_name, const Json& element) const;

  // Refuses any other field.
  void AllowOnly(std::initializer_list<std::string_view> names) const;

  [[noreturn]] void Refuse(std::string_view name, std::string_view advice) const;
  [[noreturn]] void Fail(std::string_view name, std::string_view problem) const;

 private:
  [[noreturn]] void Expect(std::string_view name, const std::string& expected) const;
  std::string PlaceOf(std::string_view name) const;

  const Json& object_;
  std::string place_;
};

}  // namespace muster
