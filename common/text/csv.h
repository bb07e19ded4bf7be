// CSV as programs and spreadsheets write it. The classes are not thread-safe.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace muster {

struct CsvFormat {
  enum class Spaces {
    kKeep,
    kPartOfSeparator,  // One after each separator is dropped.
    kTrim,
  };

  char separator = ',';
  Spaces spaces = Spaces::kTrim;
  size_t most_cells = SIZE_MAX;  // A longer row is cut off at one more than this.
};

// Splits one row. It takes a line at a time, so that a caller can stream a file of any size.
class CsvRow {
 public:
  CsvRow(CsvFormat format, std::string_view first_line) : format_(format) { AddLine(first_line); }

  // Whether a quoted cell is still open, so that the next line belongs to this row too.
  bool is_open() const { return state_ == State::kQuoted; }
  void AddLine(std::string_view line);

  std::vector<std::string> cells = {""};
  bool has_stray_text = false;  // After a closing quote. It is kept in its cell.

 private:
  enum class State { kAfterSeparator, kLeading, kPlain, kQuoted, kAfterQuote };

  void Add(char c);

  CsvFormat format_;
  State state_ = State::kLeading;
  std::string gap_;  // The blanks since a closing quote.
};

// Reads a table that is in memory.
class CsvReader {
 public:
  // The text, as from SpreadsheetText, must outlive the reader.
  CsvReader(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  // The next row that is not blank, with its cells trimmed. Empty at the end.
  std::vector<std::string> Next();
  // Where that row began, from 1.
  int line() const { return line_; }
  char separator() const { return separator_; }
  bool ended_in_quotes() const { return ended_in_quotes_; }

 private:
  std::string_view NextLine();

  std::string_view rest_;
  char separator_;
  int line_ = 0;
  int lines_read_ = 0;
  bool ended_in_quotes_ = false;
};

// A file's bytes as UTF-8, with line feeds and without no-break spaces.
std::string SpreadsheetText(std::string_view bytes);

// A header's cell, in lower case and with underscores.
std::string CsvColumnName(const std::string& cell);

}  // namespace muster
