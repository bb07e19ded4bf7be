// A dataset's CSV file, streamed as rows with named cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/text/csv.h"
#include "trainer/data/dataset/columns.h"
#include "trainer/data/dataset/text_file.h"

namespace muster {

// Everything throws InputError.
class CsvDataset {
 public:
  // The header is the first line that has the wanted columns, with whichever separator.
  // `file` must outlive this object.
  CsvDataset(TextFile& file, const TrainerOptions& options);

  // The next row that is not blank, as an object; null at the end.
  Json ReadRow();

  int64_t line() const { return line_; }  // Where that row starts.
  const std::vector<std::string>& header() const { return header_; }
  int64_t titles() const { return titles_; }  // Lines above the header that are not blank.

 private:
  TextFile& file_;
  CsvFormat format_;
  std::vector<std::string> header_;
  int64_t titles_ = 0;
  int64_t line_ = 0;
};

}  // namespace muster
