// The `pre_tokenizer` of tokenizer.json: cuts text into the words that merges stay within.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/training/fields.h"
#include "trainer/data/tokenizer/regex.h"

namespace muster {

// SentencePiece's stand-in for a space.
inline constexpr std::string_view kSpaceMark = "\u2581";

class PreTokenizer {
 public:
  // Where a piece lies, which decides whether a space is put before it.
  enum class Position { kFirst, kContinuation, kLater };
  using WordSink = std::function<void(std::string_view)>;

  explicit PreTokenizer(const JsonFields& tokenizer);  // Throws InputError.

  // The vocabulary spells the words' bytes, not their characters.
  bool is_byte_level() const { return is_byte_level_; }

  void Split(std::string_view text, Position position, const WordSink& sink) const {
    Run(0, text, position, sink);
  }

 private:
  // What becomes of a match.
  enum class Behavior { kIsolated, kRemoved, kMergedWithPrevious, kMergedWithNext, kContiguous };

  // In this order: replaces spaces, adds the prefix, and splits.
  struct Step {
    std::string space = {};
    std::string prefix = {};
    bool prefix_only_first = false;
    std::optional<Regex> regex = {};
    Behavior behavior = Behavior::kIsolated;
    bool inverted = false;
  };

  static Behavior ReadBehavior(const JsonFields& fields);
  static Step ReadMetaspace(const JsonFields& fields);
  void Add(const JsonFields& fields);
  void Run(size_t index, std::string_view text, Position position, const WordSink& sink) const;
  void Cut(size_t index, std::string_view text, Position position, const WordSink& sink) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace muster
