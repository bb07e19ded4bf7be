#include "coordinator/store/job_files.h"

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/words.h"

namespace muster {
namespace {

absl::StatusOr<Tree> OutputsOf(const AttemptRecord& attempt, const BlobStore& blobs) {
  Tree outputs;
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (attempt.parts(i).output_tree().empty()) continue;
    ASSIGN_OR_RETURN(const Tree part, blobs.LoadTree(attempt.parts(i).output_tree()));
    AddKeepingBoth(outputs, part, "nodes/" + NodeOf(attempt, i));
  }
  return outputs;
}

// A job may write to a checkpoint's path again without announcing it. If the job then succeeds,
// that is its result; else it may be torn, and is set beside the committed one.
absl::StatusOr<Tree> CheckpointsOf(const JobRecord& job, const BlobStore& blobs) {
  const auto load = [&](const std::string& digest) { return blobs.LoadTree(digest); };
  v1::SavedCheckpoints saved = job.checkpoints();
  saved.clear_committed();
  ASSIGN_OR_RETURN(Tree left, CheckpointFolder(saved, load));
  for (const v1::Checkpoint& checkpoint : job.checkpoints().committed()) {
    const auto overlaps = [&](const auto& entry) {
      return IsUnder(entry.first, checkpoint.path()) || IsUnder(checkpoint.path(), entry.first);
    };
    if (job.state() == records::JOB_STATE_SUCCEEDED && std::ranges::any_of(left, overlaps))
      continue;
    *saved.add_committed() = checkpoint;
  }
  ASSIGN_OR_RETURN(Tree folder, CheckpointFolder(saved, load));
  std::erase_if(left, [&](const auto& entry) {
    const auto kept = folder.find(entry.first);
    return entry.second.inherited() ||
           (kept != folder.end() && kept->second.digest() == entry.second.digest());
  });
  AddKeepingBoth(folder, MovedUnder("uncommitted", left), "muster");
  return folder;
}

}  // namespace

absl::StatusOr<Tree> FilesOf(const JobRecord& job, int attempt, const BlobStore& blobs) {
  if (attempt < 0 || attempt > job.attempts_size()) {
    return ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND,
                    absl::StrCat("job ", job.id(), " has no attempt ", attempt, "; it has had ",
                                 Count(job.attempts_size(), "attempt")));
  }
  Tree outputs;
  if (job.collected()) return outputs;
  for (int number = job.attempts_size(); number > 0; --number) {
    if (attempt != 0 && attempt != number) continue;
    ASSIGN_OR_RETURN(const Tree earlier, OutputsOf(job.attempts(number - 1), blobs));
    AddKeepingBoth(outputs, earlier, absl::StrCat("attempts/", number));
  }
  ASSIGN_OR_RETURN(const Tree checkpoints, CheckpointsOf(job, blobs));
  const std::string& own_folder = job.spec().checkpoint_dir();
  AddKeepingBoth(outputs, MovedUnder(own_folder.empty() ? "checkpoints" : own_folder, checkpoints),
                 "muster");
  return outputs;
}

}  // namespace muster
