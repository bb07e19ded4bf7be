// Cluster: jobs whose attempts have shown that their cards or their launch mode do not suit them.
#include "common/jobs/findings.h"
#include "coordinator/core/adaptation.h"
#include "coordinator/core/admission.h"
#include "coordinator/core/cluster.h"

namespace muster {

bool Cluster::MayRun(const v1::JobSpec& spec) const { return MayEverRun(spec, fleet_, options_); }

void Cluster::TellSweep(const JobRecord& job, absl::Time now) {
  const v1::Finding& learnt = LastAttempt(job).finding();
  if (!job.has_sweep() || learnt.action().empty()) return;
  // Those that run find out for themselves.
  std::map<int64_t, LiveJob*> waiting;
  for (auto& [id, other] : jobs_) {
    if (other.record.state() == records::JOB_STATE_PENDING && id != job.id() &&
        other.record.sweep().id() == job.sweep().id()) {
      waiting[other.record.sequence()] = &other;
    }
  }
  for (const auto& [sequence, other] : waiting) {
    v1::JobSpec& spec = *other->record.mutable_spec();
    v1::Finding finding = learnt;
    if (finding::Has(spec, finding.kind()) ||
        !Adapt(spec, finding, [this](const v1::JobSpec& next) { return MayRun(next); })) {
      continue;
    }
    jobs_to_store_.insert(other->record.id());
    if (queue_.Find(sequence) == nullptr) continue;
    running_.DropClaim(sequence);
    Enqueue(*other, now);
  }
}

}  // namespace muster
