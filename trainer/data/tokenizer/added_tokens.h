// Finds the tokens that are matched whole, before any splitting or merging.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/tokenizer/tokenizer.h"

namespace muster {

class AddedTokens {
 public:
  struct Entry {
    Token token = 0;
    bool strips_left = false;  // It swallows the white space on that side.
    bool strips_right = false;
  };

  void Add(const std::string& content, Entry entry);

  // Appends each leftmost, longest match, and hands the text between them to `on_text`.
  void Split(std::string_view text, std::vector<Token>& tokens,
             const std::function<void(std::string_view)>& on_text) const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
  std::array<std::set<size_t, std::greater<>>, 256> lengths_;  // By first byte.
};

}  // namespace muster
