// Which of a table's columns hold the examples, and how a row becomes one.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/json.h"
#include "common/training/options.h"
#include "trainer/data/dataset/text_encoder.h"

namespace muster {

// Names match in any letter case, and with spaces around them.
bool IsColumn(std::string_view name, std::string_view wanted);

class Columns {
 public:
  // Messages, else a prompt and a completion, else a text; nothing if `names` has none of them.
  static std::optional<Columns> Choose(const TrainerOptions& options,
                                       const std::vector<std::string>& names);

  // The message for when Choose finds nothing.
  static std::string ExplainAbsence(const TrainerOptions& options,
                                    const std::vector<std::string>& names);

  // No tokens for a blank text. Throws InputError, to which the caller adds the line.
  Example Encode(const Json& row, const TextEncoder& encoder, size_t most_tokens) const;

  bool is_text() const { return kind_ == Kind::kText; }
  const std::vector<std::string>& names() const { return names_; }

 private:
  enum class Kind { kMessages, kCompletion, kText };

  Columns(Kind kind, std::vector<std::string> names) : kind_(kind), names_(std::move(names)) {}
  static std::vector<Columns> Candidates(const TrainerOptions& options);

  Kind kind_;
  std::vector<std::string> names_;
};

}  // namespace muster
