#pragma once

#include <string>
#include <string_view>

namespace muster::cli {

// Lets through what a job may do to a terminal: text, colours, and moving and erasing. It drops
// every other sequence, such as those that set the title, write the clipboard, shift the character
// set or make the terminal answer, and spells out bytes that are not UTF-8.
class TerminalFilter {
 public:
  // Output that shares the screen with other ranks' keeps only colours and moves upwards.
  explicit TerminalFilter(bool shares_screen) : shares_screen_(shares_screen) {}

  // The data may be cut anywhere; the result holds only whole characters and sequences.
  std::string Add(std::string_view data);
  // What is left, and the end of any colour.
  std::string Flush();

 private:
  enum class State { kText, kEscape, kControlSequence, kString };

  void TakeText(char byte, std::string& out);
  void TakeEscape(char byte, std::string& out);
  void TakeControlSequence(char byte, std::string& out);

  bool shares_screen_;
  State state_ = State::kText;
  std::string held_;  // An unfinished character, or what has followed the sequence's start.
  bool has_coloured_ = false;
};

}  // namespace muster::cli
