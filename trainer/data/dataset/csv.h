// CSV as spreadsheets write it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "trainer/data/dataset/columns.h"
#include "trainer/data/dataset/text_file.h"

namespace muster {

// Everything throws InputError.
class CsvReader {
 public:
  // The header is the first line that has the wanted columns, with whichever separator.
  // `file` must outlive this object.
  CsvReader(TextFile& file, const TrainerOptions& options);

  // The next row that is not blank, as an object; absent at the end.
  JsonValue ReadRow();

  int64_t line() const { return line_; }  // Where that row starts.
  const std::vector<std::string>& header() const { return header_; }
  int64_t titles() const { return titles_; }  // Lines above the header that are not blank.

 private:
  TextFile& file_;
  char separator_ = ',';
  bool is_spaced_ = false;  // A space follows each separator of the header, and so of the rows.
  std::vector<std::string> header_;
  int64_t titles_ = 0;
  int64_t line_ = 0;
};

}  // namespace muster
