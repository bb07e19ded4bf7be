#include "trainer/data/tokenizer/pre_tokenizer.h"

#include "absl/strings/str_replace.h"

namespace muster {
namespace {

constexpr size_t kMostSteps = 16;

// What the format means by ByteLevel's `use_regex`: GPT-2's words.
constexpr std::string_view kByteLevelWords =
    R"('(?:[dmst]|ll|re|ve)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)";
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^`|~])";

}  // namespace

PreTokenizer::PreTokenizer(const JsonFields& tokenizer) {
  if (tokenizer.Has("pre_tokenizer")) Add(tokenizer.Object("pre_tokenizer"));
}

PreTokenizer::Behavior PreTokenizer::ReadBehavior(const JsonFields& fields) {
  const std::string name = fields.Text("behavior", "Isolated");
  if (name == "Isolated") return Behavior::kIsolated;
  if (name == "Removed") return Behavior::kRemoved;
  if (name == "MergedWithPrevious") return Behavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return Behavior::kMergedWithNext;
  if (name == "Contiguous") return Behavior::kContiguous;
  fields.Refuse("behavior", "choose another model");
}

PreTokenizer::Step PreTokenizer::ReadMetaspace(const JsonFields& fields) {
  if (fields.Text("replacement") != kSpaceMark)
    fields.Refuse("replacement", "choose another model");
  const std::string scheme =
      fields.Flag("add_prefix_space", true) ? fields.Text("prepend_scheme", "always") : "never";
  if (scheme != "always" && scheme != "first" && scheme != "never") {
    fields.Refuse("prepend_scheme", "choose another model");
  }
  Step step = {.space = std::string(kSpaceMark),
               .prefix_only_first = scheme == "first",
               .behavior = Behavior::kMergedWithNext};
  if (scheme != "never") step.prefix = kSpaceMark;
  if (fields.Flag("split", true)) step.regex.emplace(kSpaceMark);
  return step;
}

void PreTokenizer::Add(const JsonFields& fields) {
  if (is_byte_level_) fields.Refuse("type", "no pre-tokenizer may follow ByteLevel");
  if (steps_.size() == kMostSteps) fields.Fail("type", "is one of more than 16 pre-tokenizers");
  const std::string type = fields.Text("type");
  if (type == "Sequence") {
    for (const Json& part : fields.List("pretokenizers")) {
      Add(fields.Element("pretokenizers", part));
    }
  } else if (type == "ByteLevel") {
    is_byte_level_ = true;
    steps_.push_back({.prefix = fields.Flag("add_prefix_space", true) ? " " : ""});
    if (fields.Flag("use_regex", true)) steps_.back().regex.emplace(kByteLevelWords);
  } else if (type == "Split") {
    steps_.push_back({.regex = Regex::FromPatternField(fields),
                      .behavior = ReadBehavior(fields),
                      .inverted = fields.Flag("invert", false)});
  } else if (type == "Digits") {
    steps_.push_back(
        {.regex = Regex(fields.Flag("individual_digits", false) ? R"(\p{N})" : R"(\p{N}+)")});
  } else if (type == "Punctuation") {
    steps_.push_back({.regex = Regex(kPunctuation), .behavior = ReadBehavior(fields)});
  } else if (type == "Metaspace") {
    steps_.push_back(ReadMetaspace(fields));
  } else {
    fields.Refuse(
        "type", "choose a model that splits by ByteLevel, Metaspace, Split, Digits or Punctuation");
  }
}

void PreTokenizer::Run(size_t index, std::string_view text, Position position,
                       const WordSink& sink) const {
  if (index == steps_.size()) return sink(text);
  const Step& step = steps_[index];
  std::string changed;
  if (!step.space.empty()) text = changed = absl::StrReplaceAll(text, {{" ", step.space}});
  const bool takes_prefix =
      position == Position::kFirst || (position == Position::kLater && !step.prefix_only_first);
  if (takes_prefix && !text.starts_with(step.prefix)) {
    text = changed = step.prefix + std::string(text);
  }
  if (step.regex) {
    Cut(index, text, position, sink);
  } else {
    Run(index + 1, text, position, sink);
  }
}

// The text is a series of matches and of the gaps between them. Each either joins the word that is
// being built or starts the next.
void PreTokenizer::Cut(size_t index, std::string_view text, Position position,
                       const WordSink& sink) const {
  const Step& step = steps_[index];
  size_t word_start = 0;
  size_t done = 0;
  bool after_match = false;
  const auto end_word = [&] {
    if (done > word_start) {
      Run(index + 1, text.substr(word_start, done - word_start),
          word_start == 0 ? position : Position::kLater, sink);
    }
    word_start = done;
  };
  const auto take = [&](size_t end, bool is_match) {
    if (end == done) return;
    const bool joins =
        (step.behavior == Behavior::kMergedWithPrevious && is_match && !after_match) ||
        (step.behavior == Behavior::kMergedWithNext && !is_match && after_match) ||
        (step.behavior == Behavior::kContiguous && is_match == after_match);
    if (!joins) end_word();
    done = end;
    if (step.behavior == Behavior::kRemoved && is_match) word_start = end;
    after_match = is_match;
  };
  while (done < text.size()) {
    const std::optional<Regex::Match> match = step.regex->Find(text, done);
    take(match ? match->start : text.size(), step.inverted);
    if (match) take(match->end, !step.inverted);
  }
  end_word();
}

}  // namespace muster
