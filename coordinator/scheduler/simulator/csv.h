// Tables as programs and spreadsheets save them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace muster::simulator {

// UTF-8 with newlines, from UTF-8 or marked UTF-16 with any line ends.
std::string AsPlainText(std::string_view bytes);

// A header's cell, in lower case and with underscores.
std::string ColumnName(const std::string& cell);

class CsvReader {
 public:
  // The text must outlive the reader.
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // The next row that is not blank, with its cells trimmed. Empty at the end.
  std::vector<std::string> Next();
  // Where that row began, from 1.
  int line() const { return line_; }
  char separator() const { return separator_; }
  bool ended_in_quotes() const { return in_quotes_; }

 private:
  std::string_view rest_;
  char separator_;
  int line_ = 0;
  int lines_read_ = 0;
  bool in_quotes_ = false;
};

}  // namespace muster::simulator
