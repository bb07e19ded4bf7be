#include "coordinator/scheduler/simulator/machine_list.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status/macros.h"
#include "common/text/csv.h"
#include "common/text/printable.h"
#include "common/text/words.h"

namespace muster::simulator {
namespace {

struct Card {
  std::string_view type;
  std::string_view arch;
  int memory_gib;
};

// MISC stands for several cards from before fp16.
constexpr Card kCards[] = {{"MISC", "3.7", 12},    {"P100", "6.0", 16}, {"V100", "7.0", 16},
                           {"V100M32", "7.0", 32}, {"T4", "7.5", 16},   {"A100", "8.0", 40},
                           {"A10", "8.6", 24},     {"L40S", "8.9", 48}, {"H100", "9.0", 80}};

// How many machines have each number of each card.
using Counts = std::map<std::pair<const Card*, int>, int>;

absl::Status CountMachine(std::string_view type, std::string_view number, Counts& counts) {
  int gpus = 0;
  if (!absl::SimpleAtoi(number, &gpus) || gpus < 0 || gpus > 256) {
    return absl::InvalidArgumentError("`cap_gpu` is " + Quoted(number) +
                                      ", and must be a whole number from 0 to 256");
  }
  if (gpus == 0) return absl::OkStatus();
  const Card* card = std::ranges::find(kCards, absl::AsciiStrToUpper(type), &Card::type);
  if (card == std::end(kCards)) {
    std::vector<std::string_view> types;
    for (const Card& known : kCards) types.push_back(known.type);
    return absl::InvalidArgumentError(
        absl::StrFormat("`gpu_type` is %s; write %s, or describe the fleet in YAML", Quoted(type),
                        Alternatives(types)));
  }
  ++counts[{card, gpus}];
  return absl::OkStatus();
}

absl::StatusOr<Cluster> ClusterOf(const Counts& counts, std::string_view file_name) {
  if (counts.empty()) {
    return absl::InvalidArgumentError(Printable(file_name) + " has no machine with a GPU");
  }
  std::string fleet = "nodes:\n";
  for (const auto& [kind, machines] : counts) {
    const auto& [card, gpus] = kind;
    absl::StrAppendFormat(&fleet,
                          "- {count: %d, devices: {vendor: nvidia, model: %s, arch: '%s', memory: "
                          "%dGiB, count: %d}}\n",
                          machines, card->type, card->arch, card->memory_gib, gpus);
  }
  ASSIGN_OR_RETURN(config::Document document, config::Document::Parse(fleet, file_name));
  absl::StatusOr<Cluster> cluster = ReadCluster(std::move(document));
  if (cluster.ok()) return cluster;
  return absl::InvalidArgumentError(
      Printable(file_name) + " is past the limit of 20000 nodes or 200000 GPUs; take a sample");
}

}  // namespace

absl::StatusOr<Cluster> ParseMachineList(std::string_view bytes, std::string_view file_name) {
  const std::string text = SpreadsheetText(bytes);
  for (const char separator : {',', ';', '\t'}) {
    CsvReader reader(text, separator);
    const std::vector<std::string> header = reader.Next();
    const auto column = [&](std::string_view name) -> size_t {
      return std::ranges::find(header, name, CsvColumnName) - header.begin();
    };
    const size_t type = column("gpu_type");
    const size_t gpus = column("cap_gpu");
    if (std::max(type, gpus) == header.size()) continue;
    Counts counts;
    for (std::vector<std::string> row; !(row = reader.Next()).empty();) {
      row.resize(header.size());
      const absl::Status status =
          reader.ended_in_quotes()
              ? absl::InvalidArgumentError("a quote that opens in this row never closes; close it")
              : CountMachine(row[type], row[gpus], counts);
      if (status.ok()) continue;
      return absl::InvalidArgumentError(absl::StrFormat("%s, line %d: %s", Printable(file_name),
                                                        reader.line(), status.message()));
    }
    return ClusterOf(counts, file_name);
  }
  return absl::InvalidArgumentError(
      Printable(file_name) +
      " is no list of machines; its first row must name gpu_type and cap_gpu");
}

}  // namespace muster::simulator
