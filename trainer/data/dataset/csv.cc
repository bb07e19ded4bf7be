#include "trainer/data/dataset/csv.h"

#include <algorithm>

#include "common/training/input_error.h"
#include "common/training/strings.h"

namespace muster {
namespace {

constexpr int64_t kMostTitles = 10;
constexpr std::string_view kSeparators = ",;\t|";

// Splits a row into cells, one line at a time.
class Splitter {
 public:
  Splitter(char separator, bool is_spaced) : separator_(separator), is_spaced_(is_spaced) {}

  void Add(std::string_view line) {
    if (is_open()) cells.back() += '\n';
    for (const char c : line) Add(c);
  }

  bool is_open() const { return state_ == State::kQuoted; }

  std::vector<std::string> cells = {""};
  bool has_stray_text = false;  // After a closing quote.

 private:
  enum class State { kBeforeSpace, kLeading, kPlain, kQuoted, kAfterQuote, kTrailing };

  void Add(char c) {
    if (state_ == State::kBeforeSpace) {
      state_ = State::kLeading;
      if (c == ' ') return;
    }
    if (state_ == State::kQuoted) {
      if (c == '"') {
        state_ = State::kAfterQuote;
      } else {
        cells.back() += c;
      }
    } else if (c == separator_) {
      cells.emplace_back();
      state_ = is_spaced_ ? State::kBeforeSpace : State::kLeading;
    } else if (c == '"' && state_ == State::kLeading) {
      cells.back().clear();
      state_ = State::kQuoted;
    } else if (c == '"' && state_ == State::kAfterQuote) {
      cells.back() += c;
      state_ = State::kQuoted;
    } else if (state_ == State::kAfterQuote || state_ == State::kTrailing) {
      has_stray_text |= c != ' ' && c != '\t';
      state_ = State::kTrailing;
    } else {
      cells.back() += c;
      if (c != ' ') state_ = State::kPlain;
    }
  }

  char separator_;
  bool is_spaced_;
  State state_ = State::kLeading;
};

bool IsBlank(const std::string& cell) { return Trimmed(cell).empty(); }

}  // namespace

CsvReader::CsvReader(TextFile& file, const TrainerOptions& options) : file_(file) {
  std::vector<std::string> likeliest;
  int64_t first_line = 0;
  while (titles_ <= kMostTitles) {
    const std::optional<std::string> line = file_.ReadLine();
    if (!line) break;
    if (line->find_first_not_of(",;\t| \"") == std::string::npos || line->starts_with("sep="))
      continue;
    if (first_line == 0) first_line = file_.line();
    for (const char separator : kSeparators) {
      Splitter row(separator, false);
      row.Add(*line);
      if (!row.is_open() && !row.has_stray_text && Columns::Choose(options, row.cells)) {
        separator_ = separator;
        header_ = std::move(row.cells);
        is_spaced_ = std::all_of(header_.begin() + 1, header_.end(),
                                 [](const std::string& name) { return name.starts_with(' '); });
        line_ = file_.line();
        return;
      }
      if (titles_ == 0 && row.cells.size() > likeliest.size()) likeliest = row.cells;
    }
    ++titles_;
  }
  if (first_line == 0) throw InputError(file_.path() + " is empty: it needs a header and rows");
  file_.FailAt(first_line, Columns::ExplainAbsence(options, likeliest));
}

JsonValue CsvReader::ReadRow() {
  while (std::optional<std::string> line = file_.ReadLine()) {
    line_ = file_.line();
    Splitter row(separator_, is_spaced_);
    row.Add(*line);
    for (size_t bytes = line->size(); row.is_open(); bytes += line->size() + 1) {
      line = file_.ReadLine();
      if (!line || bytes > TextFile::kMostRowBytes) {
        file_.FailAt(line_, "a quote is not closed within the file or " +
                                SizeText(TextFile::kMostRowBytes) +
                                R"(: write a quote in a cell as "")");
      }
      row.Add(*line);
    }
    if (row.has_stray_text) {
      file_.FailAt(
          line_,
          R"(text follows a closing quote: quote the whole cell, and write a quote in it as "")");
    }
    std::vector<std::string>& cells = row.cells;
    // A header comes again where files were joined.
    if (std::ranges::all_of(cells, IsBlank) ||
        (cells.size() > 1 && std::ranges::equal(cells, header_, IsColumn)))
      continue;

    JsonValue::Members members;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (i < header_.size()) {
        members.emplace_back(header_[i], std::move(cells[i]));
      } else if (!IsBlank(cells[i])) {
        file_.FailAt(line_, "the row has " + std::to_string(cells.size()) +
                                " cells and the header " + std::to_string(header_.size()) +
                                ": put quotes around a cell that holds the separator");
      }
    }
    return members;
  }
  return {};
}

}  // namespace muster
