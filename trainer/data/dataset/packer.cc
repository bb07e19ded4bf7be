#include "trainer/data/dataset/packer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "trainer/data/dataset/shuffle.h"

namespace muster {
namespace {

// Documents are packed among this many tokens' worth of their neighbours.
constexpr int64_t kWindowTokens = 2 << 20;

}  // namespace

Packer::Packer(const TrainerOptions& options, bool are_texts, TokenStore& store)
    : length_(options.sequence_length),
      packs_(options.packing),
      are_texts_(are_texts),
      held_out_share_(options.validation_split),
      seed_(options.seed),
      store_(store) {}

void Packer::Tally::Add(int64_t line) {
  if (count++ == 0) first_line = line;
}

void Packer::Add(Example example, int64_t line) {
  if (example.tokens.size() < 2) return blank_.Add(line);
  if (example.has_empty_prompt) unprompted_.Add(line);
  if (!are_texts_) {
    const auto begin = example.is_target.begin();
    const auto end = begin + std::min(length_ + 1, example.tokens.size());
    if (std::find(begin + 1, end, true) == end) return dropped_.Add(line);
    if (std::find(end, example.is_target.end(), true) != example.is_target.end()) cut_.Add(line);
    example.tokens.resize(end - begin);
  }
  for (size_t i = 0; i < example.tokens.size(); ++i) {
    fingerprint_ = Mix(fingerprint_, example.tokens[i] | (example.is_target[i] ? kIsTarget : 0) |
                                         (i == 0 ? kStartsDocument : 0));
  }
  if (!last_.tokens.empty()) Place(last_, NextIsHeldOut() ? validation_ : training_);
  last_ = std::move(example);
}

// One example of every 1 / share, at a random place among them, so that sorted data is no trap.
bool Packer::NextIsHeldOut() {
  const double index = placed_++;
  if (held_out_share_ == 0) return false;
  const double first = std::ceil(held_out_ / held_out_share_);
  const double end = std::ceil((held_out_ + 1) / held_out_share_);
  const double chance = std::ldexp(Mix(seed_, held_out_) >> 11, -53);
  if (index != first + std::floor(chance * (end - first))) return false;
  ++held_out_;
  return true;
}

void Packer::Place(const Example& example, Split& split) {
  for (size_t start = 0; start + 1 < example.tokens.size(); start += length_) {
    std::vector<Word> words(std::min(length_ + 1, example.tokens.size() - start));
    for (size_t i = 0; i < words.size(); ++i) {
      words[i] = example.tokens[start + i] | (example.is_target[start + i] ? kIsTarget : 0);
    }
    words[0] |= kStartsDocument;
    split.tokens += std::ssize(words) - 1;
    split.waiting_tokens += std::ssize(words);
    split.waiting.push_back(std::move(words));
  }
  if (split.waiting_tokens >= kWindowTokens) Flush(split);
}

// The longest document first, each into the fullest row that has room for it.
void Packer::Flush(Split& split) {
  const std::vector<std::vector<Word>> documents = std::exchange(split.waiting, {});
  split.waiting_tokens = 0;
  std::vector<size_t> order(documents.size());
  std::iota(order.begin(), order.end(), 0);
  if (packs_) {
    for (size_t& index : order) index = Shuffled(index, std::ssize(order), seed_);
    std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return documents[i].size(); });
  }

  std::vector<std::vector<Word>> rows;
  std::multimap<size_t, size_t> rows_by_room;
  for (const size_t index : order) {
    const size_t need = documents[index].size() - 1;
    auto best = rows_by_room.lower_bound(need);
    if (best == rows_by_room.end()) {
      best = rows_by_room.emplace(length_, rows.size());
      rows.push_back({0});
    }
    const auto [room, row] = *best;
    rows_by_room.erase(best);
    rows[row].insert(rows[row].end(), documents[index].begin(), documents[index].end());
    if (packs_ && room > need) rows_by_room.emplace(room - need, row);
  }
  for (std::vector<Word>& row : rows) {
    row[0] = row.size() - 1;
    split.row_offsets.push_back(store_.size());
    store_.Append<Word>(row);
  }
}

Layout Packer::Finish(std::vector<std::string>& notes) {
  const bool is_needed = held_out_share_ > 0 && validation_.tokens == 0;
  const bool is_held_out = training_.tokens > 0 && (NextIsHeldOut() || is_needed);
  Place(last_, is_held_out ? validation_ : training_);
  Flush(training_);
  Flush(validation_);
  const Layout layout = {.training_rows = std::ssize(training_.row_offsets),
                         .validation_rows = std::ssize(validation_.row_offsets),
                         .training_tokens = training_.tokens,
                         .validation_tokens = validation_.tokens,
                         .index_offset = store_.size(),
                         .fingerprint = fingerprint_};
  store_.Append<int64_t>(training_.row_offsets);
  store_.Append<int64_t>(validation_.row_offsets);

  const auto tell = [&](const Tally& tally, const std::string& fate) {
    if (tally.count == 0) return;
    notes.push_back(
        std::to_string(tally.count) + (tally.count == 1 ? " row (line " : " rows (from line ") +
        std::to_string(tally.first_line) + (tally.count == 1 ? ") is " : ") are ") + fate);
  };
  const std::string limit = "sequence_length (" + std::to_string(length_) + ")";
  tell(blank_, "skipped for having no text");
  tell(unprompted_, "learnt with an empty prompt");
  tell(cut_, "cut short to fit " + limit);
  tell(dropped_, "left out, because the prompt alone fills " + limit);
  return layout;
}

}  // namespace muster
