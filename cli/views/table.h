#pragma once

#include <string>
#include <vector>

#include "cli/terminal/terminal.h"

namespace muster::cli {

struct Cell {
  std::string text;
  Colour colour = Colour::kNone;
};
using Row = std::vector<Cell>;

// Aligned columns, for stdout. Control characters in a cell are spelled out.
std::string FormatTable(const std::vector<Row>& rows);
Row Heading(const std::vector<std::string>& titles);

inline std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }
inline Cell StateCell(const std::string& state) { return {state, ColourOfState(state)}; }
inline std::string NodeName(const std::string& name, bool simulated) {
  return simulated ? name + " (simulated)" : name;
}

}  // namespace muster::cli
