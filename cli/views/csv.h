// Cells of CSV that a spreadsheet reads as they were meant.
#pragma once

#include <string>

namespace muster::cli {

// Stays text, and one cell, whatever a user put in it.
std::string CsvText(const std::string& text);

// The fewest digits that read back as the same number.
std::string CsvNumber(double value);

}  // namespace muster::cli
