#pragma once

#include <string>
#include <vector>

#include "cli/terminal.h"

namespace muster::cli {

struct Cell {
  std::string text;
  Colour colour = Colour::kNone;
};
using Row = std::vector<Cell>;

// Aligned columns, for stdout. Control characters in a cell are spelled out.
std::string FormatTable(const std::vector<Row>& rows);
Row Heading(const std::vector<std::string>& titles);

}  // namespace muster::cli
