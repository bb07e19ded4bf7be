// Builds text for people as a v1::Printout, which a client prints. Whatever is added has its
// control characters spelled out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/jobs/states.h"
#include "muster/v1/views.pb.h"

namespace muster {

struct Cell {
  std::string text;
  v1::Style style = v1::STYLE_UNSPECIFIED;
};
using TableRow = std::vector<Cell>;

void AddText(std::string_view text, v1::Printout& printout);
void AddRemark(std::string_view text, v1::Printout& printout);
// In aligned columns, with each cell on one line.
void AddTable(const std::vector<TableRow>& rows, v1::Printout& printout);

TableRow Heading(const std::vector<std::string>& titles);
Cell StateCell(const v1::Job& job);
Cell StateCell(const v1::Node& node);
inline std::string OrDash(const std::string& text) { return text.empty() ? "-" : text; }
inline std::string NodeName(const std::string& name, bool simulated) {
  return simulated ? name + " (simulated)" : name;
}

// job j-1a2b3c4d (name)
std::string Title(const v1::Job& job);
// As Printable, but line ends stay.
std::string PrintableLines(std::string_view text);
// As one word of a shell command.
std::string ShellWord(std::string_view text);

}  // namespace muster
