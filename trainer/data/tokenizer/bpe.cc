#include "trainer/data/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/text/printable.h"
#include "trainer/data/tokenizer/pre_tokenizer.h"
#include "trainer/data/tokenizer/unicode.h"

namespace muster {
namespace {

// A byte-level vocabulary spells a visible Latin-1 byte as itself, and the others from U+0100 on.
const std::array<std::string, 256>& ByteSpellings() {
  static const auto kSpellings = [] {
    std::array<std::string, 256> spellings;
    char32_t next = 0x100;
    for (char32_t byte = 0; byte < 256; ++byte) {
      const bool is_visible = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
      spellings[byte] = CharacterOf(is_visible ? byte : next++);
    }
    return spellings;
  }();
  return kSpellings;
}

// Where a space follows something else.
size_t NextWordStart(std::string_view text) {
  size_t at = 0;
  while (text.substr(at).starts_with(kSpaceMark)) at += kSpaceMark.size();
  return std::min(text.find(kSpaceMark, at), text.size());
}

}  // namespace

Bpe::Bpe(const JsonFields& model, bool is_byte_level)
    : is_byte_level_(is_byte_level),
      ignores_merges_(model.Flag("ignore_merges", false)),
      fuses_unknown_(model.Flag("fuse_unk", false)),
      has_byte_fallback_(model.Flag("byte_fallback", false)) {
  // Early files name no type.
  if (model.Text("type", model.Has("merges") ? std::optional<std::string>("BPE") : std::nullopt) !=
      "BPE") {
    model.Refuse("type", "choose a model with a BPE tokenizer");
  }
  model.AllowOnly({"type", "vocab", "merges", "dropout", "unk_token", "fuse_unk", "byte_fallback",
                   "ignore_merges", "continuing_subword_prefix", "end_of_word_suffix"});
  if (model.Number("dropout", 0, 1, 0) != 0) model.Refuse("dropout", "set it to null");
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model.Text(name, "").empty()) model.Refuse(name, "choose another model");
  }
  ReadVocabulary(model);
  ReadMerges(model);
  if (model.Has("unk_token")) unknown_ = Find(model.Text("unk_token"));
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] =
        Find(is_byte_level_ ? ByteSpellings()[byte] : absl::StrFormat("<0x%02X>", byte))
            .value_or(kNone);
  }
  if (is_byte_level_ || ignores_merges_ || !Find(kSpaceMark)) merges_stop_at_spaces_ = false;
}

void Bpe::ReadVocabulary(const JsonFields& model) {
  const Json& vocabulary = model["vocab"];
  if (!vocabulary.is_object()) model.Fail("vocab", "must be an object of tokens and their ids");
  tokens_.reserve(vocabulary.size());
  for (const auto& [spelling, id] : vocabulary.items()) {
    if (!id.is_number_integer() || id < 0 || id >= kMostTokens) {
      model.Fail("vocab", "must give " + Quoted(spelling) + " an id from 0 to " +
                              std::to_string(kMostTokens - 1));
    }
    const auto token = id.get<Token>();
    if (token >= size()) spellings_.resize(token + 1);
    spellings_[token] = spelling;
    tokens_[spelling] = token;
    if (NextWordStart(spelling) < spelling.size()) merges_stop_at_spaces_ = false;
  }
  merges_whole_ = std::vector<std::atomic<bool>>(size());
}

void Bpe::ReadMerges(const JsonFields& model) {
  const Json& merges = model.List("merges");
  merges_.resize(std::bit_ceil(2 * merges.size() + 1));
  std::string joined;
  for (int32_t rank = 0; rank < std::ssize(merges); ++rank) {
    std::string_view left;
    std::string_view right;
    const Json& pair = merges.at(rank);
    if (const std::string* text = StringIn(pair)) {
      const size_t space = std::min(text->find(' '), text->size());
      left = std::string_view(*text).substr(0, space);
      right = std::string_view(*text).substr(std::min(space + 1, text->size()));
    } else if (pair.is_array() && pair.size() == 2 && pair[0].is_string() && pair[1].is_string()) {
      left = *StringIn(pair[0]);
      right = *StringIn(pair[1]);
    }
    const Merge merge = {Find(left).value_or(kNone), Find(right).value_or(kNone), rank,
                         Find(joined.assign(left).append(right)).value_or(kNone)};
    if (merge.left == kNone || merge.right == kNone || merge.result == kNone) {
      model.Fail("merges",
                 "has " + Quoted(DumpJson(pair)) +
                     ", which is not a pair of tokens that makes a third: the file is damaged");
    }
    merges_[SlotOf(merge.left, merge.right)] = merge;
  }
}

size_t Bpe::SlotOf(Token left, Token right) const {
  const uint64_t key = static_cast<uint64_t>(left) * kMostTokens + right;
  for (size_t slot = key * 0x9E3779B97F4A7C15 >> 36;; ++slot) {
    slot &= merges_.size() - 1;
    const Merge& merge = merges_[slot];
    if (merge.left == kNone || (merge.left == left && merge.right == right)) return slot;
  }
}

std::optional<Token> Bpe::Find(std::string_view spelling) const {
  const auto found = tokens_.find(spelling);
  return found == tokens_.end() ? std::nullopt : std::optional(found->second);
}

void Bpe::Append(std::string_view word, std::vector<Token>& tokens) const {
  if (!merges_stop_at_spaces_) return AppendPiece(word, tokens);
  // A SentencePiece "word" is often a whole text, and short pieces are much quicker.
  while (!word.empty()) {
    const size_t length = NextWordStart(word);
    AppendPiece(word.substr(0, length), tokens);
    word.remove_prefix(length);
  }
}

void Bpe::AppendPiece(std::string_view piece, std::vector<Token>& tokens) const {
  thread_local std::string spelled;
  if (is_byte_level_) {
    spelled.clear();
    const std::array<std::string, 256>& spellings = ByteSpellings();
    for (const unsigned char byte : piece) {
      for (const char c : spellings[byte]) spelled += c;
    }
    piece = spelled;
  }
  const std::optional<Token> whole = Find(piece);
  if (whole && (ignores_merges_ || merges_whole_[*whole].load(std::memory_order_relaxed))) {
    return tokens.push_back(*whole);
  }
  const size_t first = tokens.size();
  AppendCharacters(piece, tokens);
  MergeFrom(first, tokens);
  if (tokens.size() == first + 1 && tokens.back() == whole) {
    merges_whole_[*whole].store(true, std::memory_order_relaxed);
  }
}

void Bpe::AppendCharacters(std::string_view piece, std::vector<Token>& tokens) const {
  const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte] != kNone; };
  bool after_unknown = false;
  while (!piece.empty()) {
    const std::string_view character = FirstCharacter(piece);
    piece.remove_prefix(character.size());
    bool is_unknown = false;
    if (const std::optional<Token> token = Find(character)) {
      tokens.push_back(*token);
    } else if (has_byte_fallback_ && !is_byte_level_ && std::ranges::all_of(character, has_token)) {
      for (const unsigned char byte : character) tokens.push_back(byte_tokens_[byte]);
    } else if (unknown_) {
      is_unknown = true;
      if (!after_unknown || !fuses_unknown_) tokens.push_back(*unknown_);
    }
    after_unknown = is_unknown;
  }
}

// Applies the merge of least rank, the leftmost first, until none applies.
void Bpe::MergeFrom(size_t first, std::vector<Token>& tokens) const {
  struct Link {
    int32_t previous, next;
  };
  thread_local std::vector<Link> links;
  thread_local std::vector<std::pair<int32_t, int32_t>> heap;  // Rank and place; some are stale.
  Token* const symbols = tokens.data() + first;
  const auto count = static_cast<int32_t>(tokens.size() - first);
  const auto merge_at = [&](int32_t at) -> const Merge* {
    if (at < 0 || symbols[at] == kNone || links[at].next == count) return nullptr;
    const Merge& merge = merges_[SlotOf(symbols[at], symbols[links[at].next])];
    return merge.left == kNone ? nullptr : &merge;
  };
  const auto offer = [&](int32_t at) {
    if (const Merge* merge = merge_at(at)) {
      heap.emplace_back(merge->rank, at);
      std::ranges::push_heap(heap, std::greater());
    }
  };

  links.resize(count);
  for (int32_t at = 0; at < count; ++at) {
    links[at] = {at - 1, at + 1};
    offer(at);
  }
  while (!heap.empty()) {
    std::ranges::pop_heap(heap, std::greater());
    const auto [rank, at] = heap.back();
    heap.pop_back();
    const Merge* merge = merge_at(at);
    if (merge == nullptr || merge->rank != rank) continue;
    const int32_t gone = links[at].next;
    symbols[at] = merge->result;
    symbols[gone] = kNone;
    links[at].next = links[gone].next;
    if (links[at].next < count) links[links[at].next].previous = at;
    offer(links[at].previous);
    offer(at);
  }
  tokens.erase(std::remove(tokens.begin() + first, tokens.end(), kNone), tokens.end());
}

std::string Bpe::Bytes(Token token) const {
  if (token < 0 || token >= size()) return "";
  if (const auto* byte = std::ranges::find(byte_tokens_, token); byte != byte_tokens_.end()) {
    return {static_cast<char>(byte - byte_tokens_.begin())};
  }
  std::string_view spelling = spellings_[token];
  if (!is_byte_level_) return absl::StrReplaceAll(spelling, {{kSpaceMark, " "}});
  std::string bytes;
  for (; !spelling.empty(); spelling.remove_prefix(FirstCharacter(spelling).size())) {
    const auto* byte = std::ranges::find(ByteSpellings(), FirstCharacter(spelling));
    if (byte == ByteSpellings().end()) return spellings_[token];
    bytes += static_cast<char>(byte - ByteSpellings().begin());
  }
  return bytes;
}

}  // namespace muster
