// YAML and JSON text as a tree that remembers where each value was written.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/text/units.h"

namespace muster::config {

inline constexpr int64_t kMaxFileBytes = 256 * kKiB;

struct Value {
  enum class Kind { kNull, kText, kList, kMap };

  Kind kind = Kind::kNull;
  std::string text;             // Every scalar is text until a reader asks for a type.
  std::vector<Value> children;  // A list's items or a map's values, in the order written.
  std::string key;              // Set in a map's children.
  std::string origin;           // For messages: "job.yaml, line 3" or "--gpus".
  // At the top of a file, and there to be reused: its key starts with "x-", or a `<<` merges it.
  bool is_template = false;
};

// Accepts what DecodeText does, with any line ends. Merge keys
// (`<<`) are applied.
// INVALID_ARGUMENT, with the line, for a syntax error, a repeated key or a second document.
absl::StatusOr<Value> ParseYaml(std::string_view text, std::string_view file_name);

// A flag's value, whose origin is the flag alone.
absl::StatusOr<Value> ParseYamlFlag(std::string_view text, std::string_view flag);

}  // namespace muster::config
