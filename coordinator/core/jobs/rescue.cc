#include "coordinator/core/jobs/rescue.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "coordinator/core/jobs/checkpoints.h"

namespace muster {
namespace {

constexpr size_t kMaxRescueBytes = 8192;

bool IsUsable(const PartRecord& part) {
  return !part.rescue().path().empty() && !part.rescue().location().empty() && !part.is_unflushed();
}

void CommitUnlessObjected(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  const PartRecord* newest = nullptr;
  for (const PartRecord& part : attempt.parts()) {
    if (const std::string& why = part.rescue().objection(); !why.empty()) {
      if (!attempt.has_failure()) return;
      AddWarning(attempt,
                 absl::StrCat("the steps since the last checkpoint are lost, because ", why));
      return;
    }
    if (IsUsable(part) && (newest == nullptr || part.rescue().step() > newest->rescue().step())) {
      newest = &part;
    }
  }
  if (newest == nullptr) return;
  v1::Checkpoint checkpoint;
  checkpoint.set_path(newest->rescue().path());
  checkpoint.set_location(newest->rescue().location());
  if (!newest->folder_tree().empty()) checkpoint.add_trees(newest->folder_tree());
  AddCheckpoint(job, std::move(checkpoint), now);
}

}  // namespace

bool HasLostRank(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  const bool is_killed = attempt.stop() == v1::STOP_MODE_KILL;
  if (attempt.has_finding() || (is_killed && job.stop_requested())) return false;
  if (std::ranges::any_of(attempt.parts(), &PartRecord::abandoned)) return true;
  // The ranks of a node that is being shut down live on, and save together with the others.
  const auto has_ended = [](const PartRecord& part) {
    return part.phase() >= v1::ATTEMPT_PHASE_ENDED;
  };
  return attempt.has_failure() &&
         (!attempt.failure().interrupted() || std::ranges::any_of(attempt.parts(), has_ended));
}

bool ApplyRescue(PartRecord& part, const v1::AttemptReport& report) {
  v1::Rescue told = report.rescue();
  // It counts once it is stored, unless it lies on a disk that the nodes share.
  const bool is_stored = report.phase() == v1::ATTEMPT_PHASE_SAVED &&
                         (told.location().starts_with('/') ||
                          (IsDigest(report.folder_tree()) && report.storage_error().empty()));
  if (!is_stored) {
    told.Clear();
    told.set_objection(report.rescue().objection());
  }
  if (told.ByteSizeLong() > kMaxRescueBytes ||
      told.SerializeAsString() == part.rescue().SerializeAsString()) {
    return false;
  }
  *part.mutable_rescue() = std::move(told);
  return true;
}

void CommitRescue(JobRecord& job, absl::Time now) {
  AttemptRecord& attempt = LastAttempt(job);
  // After a finding, what the ranks held does not suit the script.
  if (attempt.has_stop_time() && !attempt.has_finding()) CommitUnlessObjected(job, now);
  for (PartRecord& part : *attempt.mutable_parts()) part.clear_rescue();
}

}  // namespace muster
