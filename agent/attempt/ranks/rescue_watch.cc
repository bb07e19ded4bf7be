#include "agent/attempt/ranks/rescue_watch.h"

#include "common/jobs/grace.h"

namespace muster {
namespace {

// A keeper looks ten times a second. One that takes longer than this is stuck itself.
constexpr absl::Duration kTimeToBegin = absl::Seconds(2);

}  // namespace

RescueWatch::RescueWatch(const v1::JobSpec& spec, const AttemptFolder& folder)
    : folder_(folder), extension_(GraceOf(spec), LongestGraceOf(spec)) {}

bool RescueWatch::Poll(bool has_lost_rank, const RescueEvents& events,
                       const supervisor::Journal& journal, absl::Time now) {
  const auto has_ended = [&](int rank) {
    return std::ranges::any_of(journal.ends,
                               [&](const auto& end) { return end.exit.rank == rank; });
  };
  if (!has_lost_rank || events.is_settled() || std::ranges::all_of(events.keepers, has_ended)) {
    return false;
  }
  if (!lost_at_) {
    lost_at_ = now;
    WriteToFile(folder_.lost_rank(), "").IgnoreError();
  }
  const absl::Duration waited = now - *lost_at_;
  if (!events.saver) return waited < kTimeToBegin;
  const auto look = [&] { return GraceExtension::Signs{ListOpenSaves(folder_.mark())}; };
  return !has_ended(*events.saver) &&
         extension_.Judge(waited, look) != GraceExtension::Verdict::kKill &&
         waited < extension_.limit();
}

}  // namespace muster
