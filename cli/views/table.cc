#include "cli/views/table.h"

#include <unistd.h>

#include "common/text/printable.h"

namespace muster::cli {
namespace {

size_t Width(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string FormatTable(const std::vector<Row>& rows) {
  std::vector<size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], Width(Printable(row[i].text)));
    }
  }
  std::string table;
  for (const Row& row : rows) {
    size_t padding = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = Printable(row[i].text);
      if (!text.empty()) {
        table.append(std::exchange(padding, 0), ' ');
        table += Paint(text, row[i].colour, STDOUT_FILENO);
      }
      padding += widths[i] - Width(text) + 2;
    }
    table += '\n';
  }
  return table;
}

Row Heading(const std::vector<std::string>& titles) {
  Row row;
  for (const std::string& title : titles) row.push_back({title, Colour::kBold});
  return row;
}

}  // namespace muster::cli
