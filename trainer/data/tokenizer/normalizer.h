// The `normalizer` of tokenizer.json.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/fields.h"

namespace muster {

class Normalizer {
 public:
  explicit Normalizer(const JsonFields& tokenizer);  // Throws InputError.

  // A continuation of earlier text has nothing put before it.
  std::string Apply(std::string_view text, bool is_continuation) const;

 private:
  void Add(const JsonFields& step);

  std::vector<std::function<std::string(std::string_view text, bool is_continuation)>> steps_;
};

}  // namespace muster
