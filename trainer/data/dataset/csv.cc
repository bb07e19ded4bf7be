#include "trainer/data/dataset/csv.h"

#include <algorithm>

#include "common/text/units.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

constexpr int64_t kMostTitles = 10;
constexpr std::string_view kSeparators = ",;\t|";

}  // namespace

CsvDataset::CsvDataset(TextFile& file, const TrainerOptions& options) : file_(file) {
  std::vector<std::string> likeliest;
  int64_t first_line = 0;
  while (titles_ <= kMostTitles) {
    const std::optional<std::string> line = file_.ReadLine();
    if (!line) break;
    if (line->find_first_not_of(",;\t| \"") == std::string::npos || line->starts_with("sep="))
      continue;
    if (first_line == 0) first_line = file_.line();
    for (const char separator : kSeparators) {
      CsvRow row({separator, CsvFormat::Spaces::kKeep}, *line);
      if (!row.is_open() && !row.has_stray_text && Columns::Choose(options, row.cells)) {
        header_ = std::move(row.cells);
        const bool is_spaced =
            std::all_of(header_.begin() + 1, header_.end(),
                        [](const std::string& name) { return name.starts_with(' '); });
        format_ = {separator,
                   is_spaced ? CsvFormat::Spaces::kPartOfSeparator : CsvFormat::Spaces::kKeep};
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

Json CsvDataset::ReadRow() {
  while (std::optional<std::string> line = file_.ReadLine()) {
    line_ = file_.line();
    CsvRow row(format_, *line);
    for (size_t bytes = line->size(); row.is_open(); bytes += line->size() + 1) {
      line = file_.ReadLine();
      if (!line || bytes > TextFile::kMostRowBytes) {
        file_.FailAt(line_, "a quote is not closed within the file or " +
                                FormatBytes(TextFile::kMostRowBytes) +
                                R"(: write a quote in a cell as "")");
      }
      row.AddLine(*line);
    }
    if (row.has_stray_text) {
      file_.FailAt(
          line_,
          R"(text follows a closing quote: quote the whole cell, and write a quote in it as "")");
    }
    std::vector<std::string>& cells = row.cells;
    // A header comes again where files were joined.
    if (std::ranges::all_of(cells, IsBlankText) ||
        (cells.size() > 1 && std::ranges::equal(cells, header_, IsColumn)))
      continue;

    JsonMembers members;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (i < header_.size()) {
        members.emplace_back(header_[i], std::move(cells[i]));
      } else if (!IsBlankText(cells[i])) {
        file_.FailAt(line_, "the row has " + std::to_string(cells.size()) +
                                " cells and the header " + std::to_string(header_.size()) +
                                ": put quotes around a cell that holds the separator");
      }
    }
    return ObjectOf(std::move(members));
  }
  return nullptr;
}

}  // namespace muster
