// `nvidia-smi --query-gpu=... --format=csv`, also after a trip through a spreadsheet.
#include <algorithm>
#include <map>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "agent/hardware/discovery/formats/formats.h"
#include "agent/hardware/discovery/formats/nvidia_report.h"
#include "agent/hardware/discovery/formats/text.h"
#include "agent/hardware/discovery/gpu.h"
#include "common/status/macros.h"
#include "common/text/csv.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::discovery {
namespace {

using Cells = std::vector<std::string>;

constexpr std::string_view kDelimiters = ",;\t|";
constexpr size_t kMaxLinesBeforeTable = 50;
constexpr size_t kMaxColumns = 4096;

struct Table {
  char delimiter = ',';
  Cells header;  // As written, or as worked out from the values.
  size_t first_row = 0;
  bool guessed = false;
};

Cells Split(std::string_view line, char delimiter) {
  Cells cells = CsvRow({.separator = delimiter, .most_cells = kMaxColumns}, line).cells;
  // A spreadsheet that did not split the columns saves each line as one quoted cell.
  if (delimiter == ',' && cells.size() == 1 && absl::StrContains(cells[0], ", ")) {
    return CsvRow({.most_cells = kMaxColumns}, cells[0]).cells;
  }
  return cells;
}

// "memory.total [MiB]" is "memorytotal", and "gpu_name" is "name".
std::string FieldName(std::string_view heading) {
  const std::string name = Folded(heading.substr(0, heading.find_first_of("[(")));
  if (name == "gpubusid") return "pcibusid";
  return name == "gpuname" || name == "gpuuuid" || name == "gpuserial" ? name.substr(3) : name;
}

// How many headings are nvidia-smi's; 0 if it could be the header of any table.
int HeaderScore(const Cells& cells) {
  constexpr std::string_view kCommon[] = {"name", "index", "count", "uuid", "serial", "timestamp"};
  constexpr std::string_view kOwn[] = {
      "computecap",    "computemode",    "driverversion", "pcideviceid",    "pcibusid",
      "memorytotal",   "memoryused",     "memoryfree",    "utilizationgpu", "powerdraw",
      "powerlimit",    "temperaturegpu", "pstate",        "vbiosversion",   "migmodecurrent",
      "usedgpumemory", "usedmemory",     "processname"};
  int common = 0;
  int own = 0;
  int other = 0;
  for (const std::string& cell : cells) {
    const std::string name = FieldName(cell);
    // A colon or an equals sign belongs to YAML or to the command line.
    if (cell.find_first_of(":=") != cell.npos) return 0;
    if (std::ranges::count(kCommon, name) > 0) {
      ++common;
    } else if (!name.empty()) {
      ++(std::ranges::count(kOwn, name) > 0 ? own : other);
    }
  }
  return own > 0 || other == 0 ? own + common : 0;
}

// With every digit as 9, so that "8.6" is "9.9".
std::string Shape(std::string text) {
  std::ranges::replace_if(text, absl::ascii_isdigit, '9');
  return text;
}

// The field that a value must belong to, if its form tells. A brand only marks the names' column.
std::string FieldOfValue(const std::string& value) {
  const std::string shape = Shape(value);
  if (value.starts_with("GPU-")) return "uuid";
  if (!PciAddress(value).empty()) return "pci.bus_id";
  if (value.starts_with("0x") && absl::EndsWithIgnoreCase(value, "10DE")) return "pci.device_id";
  if (shape == "9.9" || shape == "99.9") return "compute_cap";
  if (shape == "999.99.99" || shape == "999.999.99") return "driver_version";
  if (value.ends_with(" MiB") && ParseNvidiaMemory(value)) return "memory.total";
  for (const char* brand :
       {"NVIDIA ", "Tesla ", "GeForce ", "Quadro ", "GRID ", "TITAN ", "A100"}) {
    if (value.starts_with(brand) && !absl::StrContains(value, ':')) return "name";
  }
  return value.ends_with("(nvgpu)") ? "name" : "";
}

// For --format=csv,noheader. Empty unless a value shows that this is about NVIDIA's cards.
Cells GuessHeader(const Cells& row) {
  Cells header(row.size());
  for (size_t i = 0; i < row.size(); ++i) {
    const std::string field = FieldOfValue(row[i]);
    const auto earlier = std::ranges::find(header, field);
    if (field.empty() || earlier == header.end()) {
      header[i] = field;
    } else if (field == "memory.total" &&
               ParseNvidiaMemory(row[i]) > ParseNvidiaMemory(row[earlier - header.begin()])) {
      std::swap(*earlier, header[i]);  // Of total, used and free, the total is the largest.
    }
  }
  const auto identifies = [](const std::string& field) {
    return field == "name" || field == "uuid" || field == "pci.device_id";
  };
  return std::ranges::any_of(header, identifies) ? header : Cells();
}

bool IsRemark(std::string_view line) {
  return line.starts_with('#') || line.starts_with("```") || line.starts_with("$ ") ||
         line.starts_with("WARNING") || line.starts_with(kUnreachableCard);
}

std::optional<Table> FindTable(std::span<const Line> lines) {
  lines = lines.first(std::min(lines.size(), kMaxLinesBeforeTable));
  for (size_t i = 0; i < lines.size(); ++i) {
    Table best;
    int best_score = 0;
    for (const char delimiter : kDelimiters) {
      Cells cells = Split(lines[i].text, delimiter);
      if (const int score = HeaderScore(cells); score > best_score && lines[i].text[0] != '#') {
        best = {delimiter, std::move(cells), i + 1};
        best_score = score;
      }
    }
    if (best_score > 0) return best;
  }
  const auto first = std::ranges::find_if_not(lines, IsRemark, &Line::text);
  if (first == lines.end()) return std::nullopt;
  std::optional<Table> best;
  for (const char delimiter : kDelimiters) {
    Cells header = GuessHeader(Split(first->text, delimiter));
    if (header.size() > (best ? best->header.size() : 0)) {
      best = {delimiter, std::move(header), static_cast<size_t>(first - lines.begin()), true};
    }
  }
  return best;
}

absl::Status CutOff(const Line& line, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat(
      "line ", line.number, " ", why, ": the capture is cut off or was edited; make it again"));
}

// Whether the last value of a file with no final line end is only the start of one.
bool IsStump(const Table& table, const Cells& row, bool has_units) {
  const std::string& value = row.back();
  const std::string& heading = table.header.back();
  const std::string field = FieldName(heading);
  if (value.empty() && (field == "uuid" || field == "serial")) return false;
  if (value.empty() || value == "N" || value == "N/") return true;
  if (value.starts_with('[')) return !value.ends_with(']');
  // "GPU-" is also how every UUID starts.
  if (IsBlankedOut(value) && value != "GPU-" && value != "0x") return false;
  if (!absl::ascii_isdigit(value[0])) return field == "uuid" && value != "N/A" && value.size() < 40;
  if (field == "computecap") return value.find_first_of(".,") >= value.size() - 1;
  if (field == "pcideviceid") return !absl::EndsWithIgnoreCase(value, "10DE");
  if (field == "pcibusid") return PciAddress(value).empty();
  if (field == "driverversion")
    return value.size() < 6 || value[value.size() - 2] == '.' || value.back() == '.';
  // No card has less, and the capture may have no other value with a unit to compare with.
  if (field == "memorytotal" && ParseNvidiaMemory(value) < 1000 * kMiB) return true;
  return has_units && absl::StrContains(heading, '[') && absl::ascii_isdigit(value.back());
}

bool IsOfAnotherMaker(std::string_view name) {
  constexpr std::string_view kBrands[] = {"AMD ",  "Radeon", "Instinct", "Intel", "HL-",
                                          "Gaudi", "MTT ",   "Ascend",   "Apple "};
  return std::ranges::any_of(kBrands, [&](auto brand) { return name.starts_with(brand); });
}

bool HasUnit(const std::string& value) {
  return value.ends_with(" MiB") || value.ends_with(" W") || value.ends_with(" %");
}

// Rows that a spreadsheet adds: a total, or one with nothing but units, or nothing at all.
bool IsDecoration(const Cells& row) {
  const auto is_unit = [](const std::string& cell) {
    const std::string word = Folded(cell);
    return word.empty() || word == "mib" || word == "w" || word == "c" || word == "mhz";
  };
  const auto is_total = [](const std::string& cell) { return Folded(cell) == "total"; };
  return std::ranges::all_of(row, is_unit) || std::ranges::any_of(row, is_total);
}

// What stays the same for a card when -l prints it again and again; empty if nothing tells.
std::string CardKey(const NvidiaFields& fields) {
  const std::string place = absl::StrCat(fields.Get("index"), fields.Get("pci.bus_id"));
  const std::string uuid = fields.Get("uuid");
  // Without a time, equal UUIDs are more likely two cards whose UUIDs were blanked out.
  if (place.empty() && (uuid.empty() || fields.Get("timestamp").empty())) return "";
  return absl::StrCat(place, " ", uuid, " ", fields.Get("name"));
}

absl::StatusOr<std::vector<NvidiaCard>> ReadRows(const Table& table, std::span<const Line> lines) {
  std::vector<NvidiaCard> cards;
  std::map<std::string, size_t> places;
  bool has_units = false;
  const size_t columns = table.header.size();
  for (const Line& line : lines) {
    Cells row = Split(line.text, table.delimiter);
    if (IsRemark(line.text) || row == table.header || IsDecoration(row)) {
      continue;
    }
    while (row.size() > columns && row.back().empty()) row.pop_back();
    if (row.size() != columns) {
      return CutOff(line, absl::StrCat("has ", Count(std::ssize(row), "value"), " for ",
                                       Count(std::ssize(table.header), "column")));
    }
    has_units |= std::ranges::any_of(row, HasUnit);
    if (!line.ended && !table.header.back().empty() && IsStump(table, row, has_units)) {
      return CutOff(line, "stops in the middle of its last value");
    }
    NvidiaCard card = {.origin = absl::StrCat("line ", line.number)};
    for (size_t i = 0; i < columns; ++i) card.fields.Set(FieldName(table.header[i]), row[i]);
    const std::string key = CardKey(card.fields);
    const size_t place =
        key.empty() ? cards.size() : places.emplace(key, cards.size()).first->second;
    if (place == kMaxCapturedDevices) return TooManyDevices();
    if (place == cards.size()) cards.emplace_back();
    cards[place] = std::move(card);
  }
  return cards;
}

}  // namespace

absl::StatusOr<v1::Node> ReadNvidiaCsv(std::string_view text) {
  const std::vector<Line> lines = NonBlankLines(text);
  const std::optional<Table> table = FindTable(lines);
  if (!table) return OtherFormat();
  if (std::ranges::count(table->header, "pid", FieldName) > 0) {
    return absl::FailedPreconditionError(absl::StrCat(
        "it lists processes, as --query-compute-apps does, and not GPUs; ", kNvidiaCaptureFix));
  }
  ASSIGN_OR_RETURN(const std::vector<NvidiaCard> cards,
                   ReadRows(*table, std::span(lines).subspan(table->first_row)));
  // Other tools copy nvidia-smi's columns.
  for (const NvidiaCard& card : cards) {
    const std::string name = card.fields.Get("name");
    if (!IsOfAnotherMaker(name)) continue;
    return absl::FailedPreconditionError(absl::StrCat(
        card.origin, " names ", Quoted(name),
        ", so this is not nvidia-smi's CSV; on that machine, run `lspci -nn > pci.txt`"));
  }
  if (cards.empty() && table->guessed) return OtherFormat();
  if (cards.empty()) return CutOff(lines[table->first_row - 1], "is a header with no row below it");
  ASSIGN_OR_RETURN(v1::Node node, DescribeNvidiaCards(cards, text));
  if (table->guessed) {
    AddProblem(
        node,
        "the capture has no header, so its columns were told by their values, and the largest size "
        "in MiB, if any, is taken as the card's memory",
        "capture it with `--format=csv`, without `noheader`");
  }
  return node;
}

}  // namespace muster::discovery
