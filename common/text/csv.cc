#include "common/text/csv.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/text/decode.h"

namespace muster {

void CsvRow::AddLine(std::string_view line) {
  if (is_open()) cells.back() += '\n';
  for (size_t i = 0; i < line.size() && cells.size() <= format_.most_cells; ++i) Add(line[i]);
  if (is_open() || format_.spaces != CsvFormat::Spaces::kTrim) return;
  for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
}

void CsvRow::Add(char c) {
  using enum State;
  std::string& cell = cells.back();
  if (state_ == kAfterSeparator) {
    state_ = kLeading;
    if (c == ' ' && format_.spaces == CsvFormat::Spaces::kPartOfSeparator) return;
  }
  if (state_ == kQuoted && c == '"') {
    state_ = kAfterQuote;
    gap_.clear();
  } else if (state_ == kQuoted) {
    cell += c;
  } else if (c == format_.separator) {
    cells.emplace_back();
    state_ = kAfterSeparator;
  } else if (c == '"' && state_ == kLeading) {
    cell.clear();
    state_ = kQuoted;
  } else if (c == '"' && state_ == kAfterQuote && gap_.empty()) {
    cell += c;
    state_ = kQuoted;
  } else if (state_ == kAfterQuote && absl::ascii_isblank(c)) {
    gap_ += c;
  } else if (state_ == kAfterQuote) {
    cell += gap_ + c;
    has_stray_text = true;
    state_ = kPlain;
  } else {
    cell += c;
    if (c != ' ' && (c != '\t' || format_.spaces != CsvFormat::Spaces::kTrim)) state_ = kPlain;
  }
}

std::string_view CsvReader::NextLine() {
  const std::string_view line = rest_.substr(0, rest_.find('\n'));
  rest_.remove_prefix(std::min(line.size() + 1, rest_.size()));
  ++lines_read_;
  return line;
}

std::vector<std::string> CsvReader::Next() {
  while (!rest_.empty()) {
    CsvRow row({separator_}, NextLine());
    line_ = lines_read_;
    while (row.is_open() && !rest_.empty()) row.AddLine(NextLine());
    ended_in_quotes_ = row.is_open();
    if (!std::ranges::all_of(row.cells, &std::string::empty)) return std::move(row.cells);
  }
  return {};
}

std::string SpreadsheetText(std::string_view bytes) {
  return absl::StrReplaceAll(WithLineFeeds(DecodeText(bytes).text), {{"\u00A0", " "}});
}

std::string CsvColumnName(const std::string& cell) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(cell), {{" ", "_"}, {"-", "_"}});
}

}  // namespace muster
