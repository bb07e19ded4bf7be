#include "trainer/data/tokenizer/added_tokens.h"

#include "trainer/data/tokenizer/unicode.h"

namespace muster {

void AddedTokens::Add(const std::string& content, Entry entry) {
  if (content.empty()) return;
  entries_.emplace(content, entry);
  lengths_[static_cast<unsigned char>(content[0])].insert(content.size());
}

void AddedTokens::Split(std::string_view text, std::vector<Token>& tokens,
                        const std::function<void(std::string_view)>& on_text) const {
  for (size_t at = entries_.empty() ? text.size() : 0; at < text.size();) {
    auto found = entries_.end();
    for (const size_t length : lengths_[static_cast<unsigned char>(text[at])]) {
      found = entries_.find(text.substr(at, length));
      if (found != entries_.end()) break;
    }
    if (found == entries_.end()) {
      ++at;
      continue;
    }
    const auto& [content, entry] = *found;
    std::string_view before = text.substr(0, at);
    if (entry.strips_left) before = WithoutTrailingSpace(before);
    if (!before.empty()) on_text(before);
    tokens.push_back(entry.token);
    text.remove_prefix(at + content.size());
    if (entry.strips_right) text = WithoutLeadingSpace(text);
    at = 0;
  }
  if (!text.empty()) on_text(text);
}

}  // namespace muster
