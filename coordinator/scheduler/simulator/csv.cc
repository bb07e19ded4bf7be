#include "coordinator/scheduler/simulator/csv.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/text/decode.h"

namespace muster::simulator {

std::string AsPlainText(std::string_view bytes) {
  return absl::StrReplaceAll(WithLineFeeds(DecodeText(bytes).text), {{"\u00A0", " "}});
}

std::string ColumnName(const std::string& cell) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(cell), {{" ", "_"}, {"-", "_"}});
}

std::vector<std::string> CsvReader::Next() {
  while (!rest_.empty()) {
    line_ = ++lines_read_;
    std::vector<std::string> cells(1);
    while (!rest_.empty()) {
      const char c = rest_.front();
      rest_.remove_prefix(1);
      if (in_quotes_ && c == '"') {
        in_quotes_ = absl::ConsumePrefix(&rest_, "\"");
        if (in_quotes_) cells.back() += c;
      } else if (in_quotes_) {
        lines_read_ += c == '\n' ? 1 : 0;
        cells.back() += c;
      } else if (c == '"' && absl::StripAsciiWhitespace(cells.back()).empty()) {
        in_quotes_ = true;
      } else if (c == separator_) {
        cells.emplace_back();
      } else if (c == '\n') {
        break;
      } else {
        cells.back() += c;
      }
    }
    for (std::string& cell : cells) absl::StripAsciiWhitespace(&cell);
    if (!std::ranges::all_of(cells, &std::string::empty)) return cells;
  }
  return {};
}

}  // namespace muster::simulator
