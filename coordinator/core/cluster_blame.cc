// Cluster: nodes that break the jobs that they are given.
#include "common/rpc/time.h"
#include "coordinator/core/cluster.h"

namespace muster {
namespace {

constexpr absl::Duration kQuarantineTime = absl::Minutes(30);

}  // namespace

void Cluster::WeighSuspicions(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  std::string suspect = Suspicions::SuspectOf(job);
  if (attempt.outcome() == records::OUTCOME_SUCCEEDED) {
    for (const v1::NodeShare& share : attempt.placement().nodes()) {
      LiveNode& cleared = nodes_.at(share.node());
      if (cleared.record.suspicions().empty()) continue;
      // The evidence for a quarantine stays, since it says whose jobs brought that about.
      if (cleared.record.quarantine().empty()) cleared.record.clear_suspicions();
      nodes_to_store_.insert(share.node());
    }
    suspect = suspicions_.NoteSuccess(job);
  }
  const auto found = nodes_.find(suspect);
  if (found == nodes_.end() || !found->second.record.quarantine().empty()) return;
  NodeRecord& record = found->second.record;
  if (attempt.outcome() == records::OUTCOME_FAILED) suspicions_.NoteFailure(job, record);
  nodes_to_store_.insert(suspect);
  // The work that spoke against another node may just have failed here too.
  for (const std::string& name : std::set(quarantined_)) {
    if (suspicions_.Judge(nodes_.at(name).record).empty()) EndQuarantine(name);
  }
  const std::string verdict = suspicions_.Judge(record);
  if (verdict.empty()) return;
  const std::optional<std::string> accuser = SoleAccuser(record);
  const auto is_bystander = [&](const auto& jobs) {
    return jobs.second > 0 && jobs.first != accuser;
  };
  if (accuser && std::ranges::any_of(job_counts_, is_bystander)) return;
  // If more were bad than this, the cause would more likely be something that they share.
  if (quarantined_.size() >= std::max<size_t>(nodes_not_lost_.size() / 3, 1)) return;
  record.set_quarantine(verdict);
  *record.mutable_quarantine_end() = ToProto(FromProto(attempt.end_time()) + kQuarantineTime);
  RefreshFleet(found->second);
}

void Cluster::EndQuarantine(const std::string& name) {
  LiveNode& node = nodes_.at(name);
  node.record.clear_quarantine();
  nodes_to_store_.insert(name);
  RefreshFleet(node);
}

void Cluster::ExpireQuarantines(absl::Time now) {
  for (const std::string& name : std::set(quarantined_)) {
    LiveNode& node = nodes_.at(name);
    const absl::Duration left = FromProto(node.record.quarantine_end()) - now;
    // More is left only if the clock was set back between two terms.
    if (left > absl::ZeroDuration() && left <= kQuarantineTime) continue;
    node.record.clear_suspicions();
    EndQuarantine(name);
  }
}

void Cluster::LiftQuarantinesFor(const std::string& user) {
  for (const std::string& name : std::set(quarantined_)) {
    if (SoleAccuser(nodes_.at(name).record).value_or(user) != user) EndQuarantine(name);
  }
}

}  // namespace muster
