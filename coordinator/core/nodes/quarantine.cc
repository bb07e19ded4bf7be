#include "coordinator/core/nodes/quarantine.h"

#include "common/rpc/time.h"

namespace muster {
namespace {

constexpr absl::Duration kQuarantineTime = absl::Minutes(30);

// The user whose jobs are all of the evidence against the node; nothing if there are several.
std::optional<std::string> OnlyAffectedUser(const NodeRecord& node) {
  std::set<std::string> owners;
  for (const records::Suspicion& failure : node.suspicions()) {
    if (!failure.succeeded_on().empty()) owners.insert(failure.owner());
  }
  return owners.size() == 1 ? std::optional(*owners.begin()) : std::nullopt;
}

}  // namespace

void Quarantine::Weigh(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  const bool has_succeeded = attempt.outcome() == records::OUTCOME_SUCCEEDED;
  for (const v1::NodeShare& share : attempt.placement().nodes()) {
    LiveNode& cleared = nodes_.At(share.node());
    if (!has_succeeded || cleared.record.suspicions().empty()) continue;
    // The evidence for a quarantine stays, since it says whose jobs brought that about.
    if (cleared.record.quarantine().empty()) cleared.record.clear_suspicions();
    nodes_.Store(cleared);
  }
  LiveNode* suspect = nodes_.Find(has_succeeded ? detector_.NoteSuccess(job) : SuspectOf(job));
  if (suspect == nullptr || !suspect->record.quarantine().empty()) return;
  NodeRecord& record = suspect->record;
  if (!has_succeeded) detector_.NoteFailure(job, record);
  nodes_.Store(*suspect);
  // The work that spoke against another node may just have failed here too.
  for (const std::string& name : std::set(nodes_.quarantined())) {
    if (detector_.Judge(nodes_.At(name).record).empty()) Lift(nodes_.At(name));
  }
  const std::string verdict = detector_.Judge(record);
  if (verdict.empty()) return;
  if (const auto user = OnlyAffectedUser(record); user && jobs_.HasOwnerOtherThan(*user)) return;
  // If more were bad than this, the cause would more likely be something that they share.
  if (nodes_.quarantined().size() >= std::max<size_t>(nodes_.not_lost().size() / 3, 1)) return;
  record.set_quarantine(verdict);
  *record.mutable_quarantine_end() = ToProto(FromProto(attempt.end_time()) + kQuarantineTime);
  nodes_.Refresh(*suspect);
}

void Quarantine::Expire(absl::Time now) {
  for (const std::string& name : std::set(nodes_.quarantined())) {
    LiveNode& node = nodes_.At(name);
    const absl::Duration left = FromProto(node.record.quarantine_end()) - now;
    // More is left only if the clock was set back between two terms.
    if (left > absl::ZeroDuration() && left <= kQuarantineTime) continue;
    node.record.clear_suspicions();
    Lift(node);
  }
}

void Quarantine::LiftFor(const std::string& user) {
  for (const std::string& name : std::set(nodes_.quarantined())) {
    LiveNode& node = nodes_.At(name);
    if (OnlyAffectedUser(node.record).value_or(user) != user) Lift(node);
  }
}

void Quarantine::Lift(LiveNode& node) {
  node.record.clear_quarantine();
  nodes_.Store(node);
  nodes_.Refresh(node);
}

}  // namespace muster
