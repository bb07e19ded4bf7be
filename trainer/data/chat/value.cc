#include "trainer/data/chat/value.h"

namespace muster::jinja {

Value::Value(bool truth) {
  static const Json kTrue = true;
  static const Json kFalse = false;
  *this = Borrow(truth ? kTrue : kFalse);
}

Value::Value(const List& items) {
  Json::array_t copies;
  copies.reserve(items.size());
  for (const Value& item : items) copies.push_back(*item);
  json_ = std::make_shared<const Json>(std::move(copies));
}

Value::Value(const Members& members) {
  JsonMembers copies;
  for (const auto& [name, value] : members) copies.emplace_back(name, *value);
  json_ = std::make_shared<const Json>(ObjectOf(std::move(copies)));
}

Value Value::Part(const Json& part) const {
  Value shared;
  shared.json_ = std::shared_ptr<const Json>(json_, &part);
  return shared;
}

const Json& Value::operator*() const {
  static const Json kUndefined(Json::value_t::discarded);
  return json_ ? *json_ : kUndefined;
}

}  // namespace muster::jinja
