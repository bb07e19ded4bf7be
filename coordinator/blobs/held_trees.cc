#include "coordinator/blobs/held_trees.h"

#include "common/files/snapshot.h"
#include "common/status/macros.h"

namespace muster {
namespace {

void AddTree(HeldTree tree, std::set<HeldTree>& trees) {
  if (IsDigest(tree.digest)) trees.insert(std::move(tree));
}

void AddSaved(const v1::SavedCheckpoints& saved, const v1::JobSpec& spec,
              std::set<HeldTree>& trees) {
  for (const std::string& tree : saved.folder_trees()) AddTree({tree}, trees);
  for (const std::string& tree : saved.earlier_trees()) AddTree({tree}, trees);
  for (const v1::Checkpoint& checkpoint : saved.committed()) {
    for (const std::string& tree : checkpoint.trees()) {
      AddTree({tree, job_folder::LocationOf(checkpoint, spec)}, trees);
    }
  }
}

}  // namespace

std::set<HeldTree> TreesOf(const JobRecord& job) {
  std::set<HeldTree> trees;
  AddTree({job.spec().workdir().tree()}, trees);
  for (const v1::Input& input : job.spec().inputs()) AddTree({input.tree()}, trees);
  AddSaved(job.checkpoints(), job.spec(), trees);
  for (const AttemptRecord& attempt : job.attempts()) {
    for (const PartRecord& part : attempt.parts()) {
      AddTree({part.output_tree()}, trees);
      AddTree({part.folder_tree()}, trees);
    }
    if (attempt.outcome() != records::OUTCOME_UNSPECIFIED) continue;
    AddSaved(attempt.resume(), job.spec(), trees);
    for (const records::PendingCheckpoint& pending : attempt.pending_checkpoints()) {
      for (const auto& [node_index, tree] : pending.trees()) AddTree({tree}, trees);
    }
  }
  return trees;
}

absl::StatusOr<Tree> LoadHeldFiles(const HeldTree& held, const BlobStore& blobs) {
  ASSIGN_OR_RETURN(Tree files, blobs.LoadTree(held.digest));
  // A tree of release 0.1.0 is no snapshot, and has nothing but the checkpoint.
  const bool is_snapshot = files.contains(job_folder::kControl);
  std::erase_if(files, [&](const auto& item) {
    return !item.second.has_digest() || (is_snapshot && !IsUnder(item.first, held.location));
  });
  return files;
}

bool IsLostTree(const absl::Status& status) {
  return absl::IsNotFound(status) || absl::IsDataLoss(status) || absl::IsInvalidArgument(status);
}

}  // namespace muster
