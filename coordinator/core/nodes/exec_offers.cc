#include "coordinator/core/nodes/exec_offers.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/text/words.h"

namespace muster {

absl::StatusOr<std::string> ExecOffers::Offer(const std::string& exec_id, const JobRecord& job,
                                              int rank) {
  const auto not_running = [&](std::string_view why) {
    return ApiError(v1::ERROR_REASON_JOB_NOT_RUNNING,
                    absl::StrCat("job ", job.id(), " ", why, ", and exec needs a running rank"));
  };
  if (!IsRunning(job)) return not_running(IsFinal(job) ? "has ended" : "is still waiting");
  const AttemptRecord& attempt = LastAttempt(job);
  for (int i = 0; i < attempt.parts_size(); ++i) {
    const v1::NodeShare& share = attempt.placement().nodes(i);
    if (rank < share.first_rank() || rank >= share.first_rank() + share.ranks()) continue;
    if (Reached(attempt.parts(i), v1::ATTEMPT_PHASE_ENDED)) return not_running("is ending");
    if (!nodes_.At(share.node()).is_connected()) return not_running("is on a node that is away");
    // A rank's first output can arrive before the report that it runs, so the agent decides.
    offers_[exec_id] = {share.node(), attempt.id()};
    nodes_.Tell(share.node());
    return share.node();
  }
  return InvalidRequest(absl::StrCat("job ", job.id(), " has no rank ", rank, "; it has ",
                                     Count(attempt.placement().world_size(), "rank"),
                                     ", counted from 0"));
}

void ExecOffers::Withdraw(const std::string& exec_id) {
  if (const auto offer = offers_.extract(exec_id)) nodes_.Tell(offer.mapped().node);
}

void ExecOffers::AddTo(const std::string& node, v1::SyncResponse& message) const {
  for (const auto& [id, target] : offers_) {
    if (target.node == node) (*message.mutable_execs())[id] = target.attempt_id;
  }
}

}  // namespace muster
