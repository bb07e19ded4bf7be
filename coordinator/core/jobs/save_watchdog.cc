#include "coordinator/core/jobs/save_watchdog.h"

namespace muster {
namespace {

// Agents try again every second.
constexpr absl::Duration kRefusalPause = absl::Seconds(5);

}  // namespace

void SaveWatchdog::NoteBytes(int node_index, int64_t bytes, absl::Time now) {
  if (std::exchange(bytes_[node_index], bytes) != bytes) last_progress_ = now;
}

JobChange SaveWatchdog::NoteNoRoom(const JobRecord& job, std::string why, absl::Time now) {
  const bool is_news = !no_room_;
  no_room_ = {std::move(why), no_room_ ? no_room_->since : now, now};
  if (!job.stop_requested()) last_progress_ = now;
  return is_news ? JobChange::kTelemetry : JobChange::kNone;
}

JobChange SaveWatchdog::Tick(JobRecord& job, absl::Duration timeout, absl::Duration absent,
                             absl::Time now) {
  last_progress_ = std::min(last_progress_ + absent, now);
  const bool has_room_again = no_room_ && now - no_room_->last_refusal > kRefusalPause;
  if (has_room_again) no_room_.reset();
  // Its owner needs a way to end a job that cannot be stored, and to delete it.
  const bool is_unwanted = job.stop_requested() && LastAttempt(job).stop() == v1::STOP_MODE_KILL &&
                           no_room_ && no_room_->last_refusal - no_room_->since > kRefusalPause;
  if (!HoldsDevices(job) && (is_unwanted || now - last_progress_ > timeout)) {
    GiveUpSaving(job, now);
    return JobChange::kAssignments;
  }
  return has_room_again ? JobChange::kTelemetry : JobChange::kNone;
}

}  // namespace muster
