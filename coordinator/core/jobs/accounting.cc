#include "coordinator/core/jobs/accounting.h"

#include <map>
#include <ranges>

#include "common/rpc/time.h"

namespace muster {
namespace {

// An attempt that fails within this, with no checkpoint, has failed at once.
constexpr absl::Duration kAtOnce = absl::Seconds(30);
constexpr absl::Duration kLongestBackoff = absl::Minutes(5);
// So that a clock that was far off at the start cannot fill the store.
constexpr absl::Duration kLongestBooking = absl::Hours(2 * 365 * 24);

bool FailedAtOnce(const AttemptRecord& attempt) {
  return attempt.has_failure() && !attempt.has_checkpoint_time() && !IsUnsuited(attempt) &&
         std::ranges::none_of(attempt.parts(), &PartRecord::abandoned) &&
         FromProto(attempt.stop_time()) - FromProto(attempt.start_time()) < kAtOnce;
}

}  // namespace

absl::Time HeldUntil(const AttemptRecord& attempt, absl::Time now) {
  const absl::Time until = attempt.has_free_time()  ? FromProto(attempt.free_time())
                           : attempt.has_end_time() ? FromProto(attempt.end_time())
                                                    : now;
  return std::max(until, FromProto(attempt.start_time()));
}

absl::Time KeptUntil(const AttemptRecord& attempt, absl::Time now) {
  const bool is_whole = attempt.outcome() == records::OUTCOME_UNSPECIFIED
                            ? !attempt.has_failure()
                            : attempt.outcome() == records::OUTCOME_SUCCEEDED;
  if (is_whole) return HeldUntil(attempt, now);
  const absl::Time start = FromProto(attempt.start_time());
  if (attempt.saved_on_signal()) return std::max(FromProto(attempt.stop_time()), start);
  return attempt.has_checkpoint_time() ? std::max(FromProto(attempt.checkpoint_time()), start)
                                       : start;
}

RankSeconds RankSecondsOf(const AttemptRecord& attempt, absl::Time now) {
  const absl::Duration held = HeldUntil(attempt, now) - FromProto(attempt.start_time());
  const auto& from = attempt.has_first_step_time() ? attempt.first_step_time() : attempt.run_time();
  // Stored times may come from another machine's clock.
  const absl::Duration useful =
      attempt.has_run_time()
          ? std::clamp(KeptUntil(attempt, now) - FromProto(from), absl::ZeroDuration(), held)
          : absl::ZeroDuration();
  const int ranks = attempt.placement().world_size();
  return {ranks * absl::ToDoubleSeconds(held), ranks * absl::ToDoubleSeconds(useful)};
}

v1::Goodput GoodputOf(const JobRecord& job, absl::Time now) {
  RankSeconds total;
  for (const AttemptRecord& attempt : job.attempts()) {
    const RankSeconds seconds = RankSecondsOf(attempt, now);
    total.allocated += seconds.allocated;
    total.useful += seconds.useful;
  }
  v1::Goodput goodput;
  goodput.set_useful_rank_seconds(total.useful);
  goodput.set_allocated_rank_seconds(total.allocated);
  goodput.set_ratio(total.allocated > 0 ? total.useful / total.allocated : 0);
  return goodput;
}

std::vector<UsageRecord> UnbookedUsage(const JobRecord& job, absl::Time now) {
  const AttemptRecord& attempt = LastAttempt(job);
  std::map<std::string_view, int64_t> gpus;
  for (const v1::NodeShare& share : attempt.placement().nodes()) {
    for (const std::string& model : share.device_models()) ++gpus[model];
  }
  std::vector<UsageRecord> records;
  const absl::Time until = HeldUntil(attempt, now);
  absl::Time from =
      FromProto(attempt.has_booked_time() ? attempt.booked_time() : attempt.start_time());
  for (from = std::max(from, until - kLongestBooking); from < until && !gpus.empty();) {
    const int64_t hour = HourOf(from);
    const absl::Time end = std::min(until, absl::FromUnixSeconds((hour + 1) * 3600));
    for (const auto& [model, count] : gpus) {
      UsageRecord& usage = records.emplace_back();
      usage.set_hour(hour);
      usage.set_user(job.owner());
      usage.set_queue(QueueOf(job.spec()));
      usage.set_model(model);
      usage.set_precision(attempt.placement().precision());
      usage.set_gpu_millis(absl::ToInt64Milliseconds((end - from) * count));
      usage.set_weighted_millis(absl::ToInt64Milliseconds((end - from) * count * attempt.speed()));
    }
    from = end;
  }
  return records;
}

absl::Duration BackoffOf(const JobRecord& job) {
  const int64_t in_a_row = std::ranges::distance(job.attempts() | std::views::reverse |
                                                 std::views::take_while(FailedAtOnce));
  // Once may be bad luck.
  if (in_a_row < 2) return absl::ZeroDuration();
  return std::min(absl::Seconds(1 << std::min<int64_t>(in_a_row - 2, 10)), kLongestBackoff);
}

}  // namespace muster
