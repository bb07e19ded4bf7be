#include "cli/views/csv.h"

#include <charconv>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/text/printable.h"

namespace muster::cli {

// A spreadsheet would take some texts for formulas, and some split cells at semicolons.
std::string CsvText(const std::string& text) {
  std::string cell = Printable(text);
  if (cell.find_first_of("=+-@ ") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return absl::StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

std::string CsvNumber(double value) {
  if (!std::isfinite(value)) return "NaN";
  char digits[32];
  return {digits, std::to_chars(digits, digits + sizeof digits, value).ptr};
}

}  // namespace muster::cli
