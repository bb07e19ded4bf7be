#include "cli/terminal/progress_bar.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/text/units.h"

namespace muster::cli {

std::string ProgressBar::Render(const v1::Job& job, absl::Time now, int columns) {
  const int64_t step = job.progress().step();
  const int64_t total = job.progress().total_steps();
  if (job.state() != "running" || (step == 0 && total == 0)) return "";
  // A new attempt may go back to its checkpoint's step.
  if (!first_ || first_->attempt != job.attempts_size() || step < first_->step) {
    first_ = {job.attempts_size(), step, now};
  }
  std::string text = absl::StrCat("step ", step, total > 0 ? absl::StrCat("/", total) : "");
  if (const auto loss = job.progress().metrics().find("loss");
      loss != job.progress().metrics().end()) {
    absl::StrAppendFormat(&text, "  loss %#.4g", loss->second);
  }
  if (total > 0) {
    if (step > first_->step && step < total) {
      const double ratio = static_cast<double>(total - step) / (step - first_->step);
      absl::StrAppend(&text, "  ", FormatElapsed((now - first_->time) * ratio), " left");
    }
    const double done = std::min(static_cast<double>(step) / total, 1.0);
    const int width = std::clamp(columns - 55, 5, 30);
    const int filled = static_cast<int>(done * width);
    text = absl::StrFormat("[%s%s] %3d%%  %s", std::string(filled, '#'),
                           std::string(width - filled, '.'), static_cast<int>(done * 100), text);
  }
  return text.substr(0, columns);
}

}  // namespace muster::cli
