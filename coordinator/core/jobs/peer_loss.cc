#include "coordinator/core/jobs/peer_loss.h"

#include "common/rpc/time.h"

namespace muster {
namespace {

// A step that was taken before a node died is reported within this.
constexpr absl::Duration kStepReportDelay = absl::Seconds(1);
// Where no steps are reported, only a loss that comes this soon is put down to the same event.
constexpr absl::Duration kLossReportDelay = absl::Seconds(3);
// A snapshot that takes longer has more than logs in it.
constexpr absl::Duration kQuickSnapshot = absl::Seconds(1);

// Whether the node is known to have had a save that is not stored.
bool WasStoringSave(const AttemptRecord& attempt, int node_index, absl::Time closed) {
  return std::ranges::any_of(attempt.pending_checkpoints(), [&](const auto& pending) {
    const absl::Duration age = closed - FromProto(pending.time());
    return !pending.trees().contains(node_index) &&
           age >= (pending.announcement().path().empty() ? kQuickSnapshot : absl::ZeroDuration());
  });
}

}  // namespace

void PeerLoss::TakeReport(int node_index, const v1::AttemptReport& report, absl::Time now) {
  if (report.progress().step() > step_) {
    step_ = report.progress().step();
    last_step_ = now;
  }
  Sign& sign = signs_[node_index];
  if (report.has_lost_peer() && !report.failure().interrupted()) {
    sign = Sign::kLostPeer;
    first_loss_ = std::min(first_loss_, now);
  } else if (report.has_failure() || report.has_cause()) {
    sign = Sign::kOwnTrouble;
  } else {
    sign = report.signalled() ? Sign::kSignalled : Sign::kNone;
  }
}

bool PeerLoss::ShowsDead(const AttemptRecord& attempt,
                         const std::map<int, absl::Time>& closings) const {
  // Any of these would have closed the ranks' connections too.
  const bool was_stopped = attempt.stop() != v1::STOP_MODE_UNSPECIFIED && !attempt.has_failure();
  if (was_stopped || attempt.has_finished_rank() || !attempt.stall().empty()) return false;
  bool has_witness = false;
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (attempt.parts(i).abandoned()) continue;
    const auto sign = signs_.find(i);
    if (sign == signs_.end() || sign->second == Sign::kOwnTrouble) return false;
    has_witness |= sign->second == Sign::kLostPeer;
    // Until the others have ended, waiting costs nothing.
    if (attempt.parts(i).phase() >= v1::ATTEMPT_PHASE_ENDED) continue;
    const auto closing = closings.find(i);
    if (closing == closings.end() || sign->second != Sign::kNone ||
        !RanksWentWithAgent(attempt, i, closing->second)) {
      return false;
    }
  }
  return has_witness;
}

bool PeerLoss::RanksWentWithAgent(const AttemptRecord& attempt, int node_index,
                                  absl::Time closed) const {
  if (attempt.parts(node_index).phase() != v1::ATTEMPT_PHASE_RUNNING ||
      WasStoringSave(attempt, node_index, closed)) {
    return false;
  }
  return step_ > 0 ? last_step_ <= closed + kStepReportDelay
                   : first_loss_ <= closed + kLossReportDelay;
}

}  // namespace muster
