// The patterns of tokenizer.json, which are written for Oniguruma and run here on PCRE2.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "common/training/fields.h"

namespace muster {

// Thread-safe.
class Regex {
 public:
  struct Match {
    size_t start = 0;
    size_t end = 0;
  };

  // Both throw InputError.
  explicit Regex(std::string_view pattern, bool is_literal = false);
  static Regex FromPatternField(const JsonFields& owner);

  // The first match that is not empty, at or after `from`. `text` is valid UTF-8.
  std::optional<Match> Find(std::string_view text, size_t from) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace muster
