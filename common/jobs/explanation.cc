#include "common/jobs/explanation.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/jobs/obstacle.h"
#include "common/text/words.h"

namespace muster {

bool LeadsWithReason(const v1::Explanation& explanation) {
  if (explanation.reason().empty()) return false;
  return explanation.summary().empty() || !explanation.blocking_job_ids().empty() ||
         (WaitOf(explanation) != Wait::kBusy && WaitOf(explanation) != Wait::kHardware);
}

std::string FormatExplanation(const v1::Explanation& explanation) {
  int gpu_digits = 1;
  int node_digits = 1;
  int hardware_width = 0;
  const auto widen = [](int& width, std::string_view text) {
    width = std::max(width, static_cast<int>(text.size()));
  };
  for (const v1::Obstacle& row : explanation.obstacles()) {
    widen(gpu_digits, absl::StrCat(row.gpus()));
    widen(node_digits, absl::StrCat(row.nodes()));
    widen(hardware_width, row.hardware());
  }
  std::string text = LeadsWithReason(explanation) ? explanation.reason() : "";
  if (explanation.summary() != text && !explanation.summary().empty()) {
    absl::StrAppend(&text, text.empty() ? "" : "\n", explanation.summary());
  }
  for (const v1::Obstacle& row : explanation.obstacles()) {
    text += "\n  ";
    if (row.gpus() > 0) {
      absl::StrAppendFormat(&text, "%*d %-4s on ", gpu_digits, row.gpus(),
                            row.gpus() == 1 ? "GPU" : "GPUs");
    }
    absl::StrAppendFormat(&text, "%*d %-5s  %-*s  %s", node_digits, row.nodes(),
                          row.nodes() == 1 ? "node" : "nodes", hardware_width, row.hardware(),
                          row.reason());
  }
  if (!explanation.hint().empty()) absl::StrAppend(&text, "\nhint: ", explanation.hint());
  return text;
}

std::string SummarizeExplanation(const v1::Explanation& explanation) {
  if (LeadsWithReason(explanation)) return explanation.reason();
  // Devices that the job is waiting for say more than those that it can never use.
  const auto is_temporary = [](const v1::Obstacle& row) {
    const auto kind = FromName<ObstacleKind>(row.cause());
    return kind == ObstacleKind::kBusy || kind == ObstacleKind::kUnavailable;
  };
  const auto& rows = explanation.obstacles();
  auto row = std::ranges::find_if(rows, is_temporary);
  if (row == rows.end()) row = rows.begin();
  if (row == rows.end()) return explanation.summary();
  return absl::StrCat(explanation.summary(), "; ", row->hardware(), " ", row->reason(), " (",
                      row->gpus() > 0 ? Count(row->gpus(), "GPU") : Count(row->nodes(), "node"),
                      ")");
}

}  // namespace muster
