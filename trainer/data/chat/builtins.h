// The functions, methods, filters and tests that templates may call. All throw Fault.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "trainer/data/chat/operators.h"

namespace muster::jinja {

struct Arguments {
  // The arguments in the order of `parameters`; undefined where not given. Refuses any others.
  Value::List Bind(std::initializer_list<std::string_view> parameters) const;

  Value::List positional;
  Value::Members named;
};

Value CallFunction(const std::string& name, const Arguments& arguments);
Value CallMethod(const std::string& name, const Value& owner, const Arguments& arguments);
Value ApplyFilter(const std::string& name, const Value& operand, const Arguments& arguments);
bool ApplyTest(const std::string& name, const Value& operand, const Arguments& arguments);

}  // namespace muster::jinja
