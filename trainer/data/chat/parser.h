// A template as a tree.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/chat/value.h"

namespace muster::jinja {

inline constexpr int kMostNesting = 256;

struct Node {
  // Beside each kind are its children.
  enum class Kind {
    kLiteral,      // None.
    kVariable,     // None.
    kList,         // The items.
    kDictionary,   // Keys and values in turn.
    kItem,         // The owner, the key.
    kSlice,        // The owner, start, stop, step.
    kOperator,     // One or two operands.
    kConditional,  // The condition, then, else.
    kKeyword,      // The value of a named argument.
    kFunction,     // The arguments.
    kMethod,       // The owner, the arguments.
    kFilter,       // The operand, the arguments.
    kTest,         // The operand, the arguments.
    kBlock,        // Statements. Any expression is one, and writes its value.
    kIf,           // Conditions and blocks in turn.
    kFor,          // A list of variables, the items, a condition, the body, the else block.
    kSet,          // A variable or an item of one, the value or a block.
    kMacro,        // The body, then a kKeyword with the default for each parameter.
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  std::string name = {};
  std::vector<Node> children = {};
  Value value = {};
  int height = 1;
};

// Returns a kBlock. Throws InputError.
Node Parse(std::string_view source);

}  // namespace muster::jinja
