#include "common/jobs/printout.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/text/printable.h"

namespace muster {
namespace {

size_t CharactersIn(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](char byte) { return (byte & 0xC0) != 0x80; });
}

void AddSpan(std::string text, v1::Style style, v1::Printout& printout) {
  if (text.empty()) return;
  v1::Span& span = *printout.add_spans();
  span.set_text(std::move(text));
  span.set_style(style);
}

}  // namespace

void AddText(std::string_view text, v1::Printout& printout) {
  AddSpan(PrintableLines(text), v1::STYLE_UNSPECIFIED, printout);
}

void AddRemark(std::string_view text, v1::Printout& printout) {
  AddSpan(PrintableLines(text), v1::STYLE_REMARK, printout);
}

void AddTable(const std::vector<TableRow>& rows, v1::Printout& printout) {
  std::vector<size_t> widths;
  for (const TableRow& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], CharactersIn(Printable(row[i].text)));
    }
  }
  for (const TableRow& row : rows) {
    std::string plain;
    size_t padding = 0;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string text = Printable(row[i].text);
      if (!text.empty()) plain.append(std::exchange(padding, 0), ' ');
      padding += widths[i] - CharactersIn(text) + 2;
      if (row[i].style == v1::STYLE_UNSPECIFIED) {
        plain += text;
      } else {
        AddSpan(std::exchange(plain, ""), v1::STYLE_UNSPECIFIED, printout);
        AddSpan(text, row[i].style, printout);
      }
    }
    AddSpan(plain + '\n', v1::STYLE_UNSPECIFIED, printout);
  }
}

TableRow Heading(const std::vector<std::string>& titles) {
  TableRow row;
  for (const std::string& title : titles) row.push_back({title, v1::STYLE_HEADING});
  return row;
}

Cell StateCell(const v1::Job& job) {
  switch (StateOf(job)) {
    case JobState::kRunning:
      return {job.state(), v1::STYLE_ACTIVE};
    case JobState::kSucceeded:
      return {job.state(), v1::STYLE_GOOD};
    case JobState::kFailed:
      return {job.state(), v1::STYLE_BAD};
    default:
      return {job.state(), v1::STYLE_WARNING};
  }
}

Cell StateCell(const v1::Node& node) {
  if (StateOf(node) == NodeState::kReady) return {node.state(), v1::STYLE_GOOD};
  return {node.state(), StateOf(node) == NodeState::kDraining ? v1::STYLE_WARNING : v1::STYLE_BAD};
}

std::string Title(const v1::Job& job) {
  return absl::StrCat("job ", job.id(), " (", job.name(), ")");
}

std::string PrintableLines(std::string_view text) {
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

std::string ShellWord(std::string_view text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("@%+=:,./_-").find(c) != std::string::npos;
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return absl::StrCat("'", absl::StrReplaceAll(Printable(text), {{"'", "'\\''"}}), "'");
}

}  // namespace muster
