#include "agent/storage/snapshot/grace_extension.h"

#include <algorithm>
#include <utility>

namespace muster {
namespace {

constexpr absl::Duration kExtensionInterval = absl::Milliseconds(250);
// Before the end of the grace.
constexpr absl::Duration kWatchedTime = absl::Seconds(30);
// Between two writes, and between two files.
constexpr absl::Duration kLongestWritingPause = absl::Seconds(15);

}  // namespace

GraceExtension::Verdict GraceExtension::Judge(absl::Duration waited,
                                              const std::function<Signs()>& look) {
  if (is_over_) return Verdict::kKill;
  if (longest_ <= grace_ || waited < grace_ - kWatchedTime ||
      (looked_at_ && waited - *looked_at_ < kExtensionInterval)) {
    return Verdict::kNothing;
  }
  const absl::Duration passed = waited - std::exchange(looked_at_, waited).value_or(waited);
  if (waited < longest_ && IsSaving(waited, passed, look())) {
    has_given_ = true;
    return Verdict::kGiveMoreTime;
  }
  is_over_ = has_given_ && waited >= grace_;
  return is_over_ ? Verdict::kKill : Verdict::kNothing;
}

bool GraceExtension::IsSaving(absl::Duration waited, absl::Duration passed, Signs signs) {
  const bool is_new_or_changed = !std::ranges::includes(saves_, signs.saves);
  // What is open at the first look may have lain idle for hours.
  if (is_new_or_changed && passed > absl::ZeroDuration()) written_at_ = waited;
  saves_ = std::move(signs.saves);
  const bool is_writing = !saves_.empty() && waited - written_at_ < kLongestWritingPause;
  // Writing earns as long a pause, so a job that trains on between its saves soon runs out.
  if (is_writing) {
    pause_left_ = std::min(pause_left_ + passed, kLongestWritingPause);
  } else if (!signs.is_blocked) {
    pause_left_ = std::max(pause_left_ - passed, absl::ZeroDuration());
  }
  return is_writing || pause_left_ > absl::ZeroDuration() || (signs.is_blocked && !saves_.empty());
}

}  // namespace muster
