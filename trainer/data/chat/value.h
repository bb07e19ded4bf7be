// A template's value: some JSON, or Jinja's undefined.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "common/training/json.h"

namespace muster::jinja {

// Copies and parts share their JSON, so that looking at one message does not copy the chat. Only
// making a list or a mapping copies. Undefined is JSON's `discarded`, and so can lie inside those.
class Value {
 public:
  using List = std::vector<Value>;
  using Members = std::vector<std::pair<std::string, Value>>;

  Value() = default;
  Value(Json json) : json_(std::make_shared<const Json>(std::move(json))) {}
  Value(bool truth);
  Value(const char*) = delete;  // It would be a truth value.
  Value(int64_t number) : Value(Json(number)) {}
  Value(std::string text) : Value(Json(std::move(text))) {}
  Value(const List& items);
  Value(const Members& members);

  Value Part(const Json& part) const;  // `part` lies within this value.
  // `json` must outlive the result, which then costs no allocation and counts no references.
  static Value Borrow(const Json& json) { return Value().Part(json); }

  const Json& operator*() const;
  const Json* operator->() const { return &**this; }

  bool is_undefined() const { return (**this).is_discarded(); }
  bool has_value() const { return !is_undefined() && !(**this).is_null(); }
  const std::string* string() const { return StringIn(**this); }

 private:
  std::shared_ptr<const Json> json_;
};

}  // namespace muster::jinja
