// What values mean in a template: Python's rules, by which its operators work.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "trainer/data/chat/value.h"

namespace muster::jinja {

// The interpreter adds the line.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Throws Fault if a text or a list of that length would be too much for any chat.
void CheckTextSize(double bytes);
void CheckListSize(double items);

std::string TypeName(const Value& value);
bool IsTrue(const Value& value);
std::string TextOf(const Value& value);  // As {{ value }} writes it.

// All of these throw Fault for a value of the wrong type.
const std::string& AsString(const Value& value);
int64_t AsInteger(const Value& value);
Value::List ItemsOf(const Value& value);  // What a loop over it visits.
int64_t LengthOf(const Value& value);
Value ItemAt(const Value& owner, const Value& key);
Value SliceOf(const Value& owner, const Value& start, const Value& stop, const Value& step);
Value Operate(std::string_view symbol, const Value& left, const Value& right);

}  // namespace muster::jinja
