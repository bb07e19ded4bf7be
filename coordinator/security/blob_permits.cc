#include "coordinator/security/blob_permits.h"

#include "absl/strings/str_cat.h"
#include "common/status/macros.h"
#include "coordinator/blobs/held_trees.h"
#include "coordinator/core/jobs/buckets.h"

namespace muster {
namespace {

constexpr size_t kMaxUnfinishedUploads = 10'000;

// The trees that its last attempt starts with, but for those of the jobs in `after`.
std::vector<std::string> StartingTreesOf(const JobRecord& job) {
  const v1::SavedCheckpoints& resume = LastAttempt(job).resume();
  std::vector<std::string> trees(resume.folder_trees().begin(), resume.folder_trees().end());
  for (const v1::Checkpoint& checkpoint : resume.committed()) {
    trees.insert(trees.end(), checkpoint.trees().begin(), checkpoint.trees().end());
  }
  trees.insert(trees.end(), resume.earlier_trees().begin(), resume.earlier_trees().end());
  trees.push_back(job.spec().workdir().tree());
  for (const v1::Input& input : job.spec().inputs()) trees.push_back(input.tree());
  std::erase(trees, "");
  return trees;
}

}  // namespace

absl::Status BlobPermits::Check(const Credential& caller, std::vector<std::string> digests) {
  if (caller.role == Role::kAdmin) return absl::OkStatus();
  if (caller.role == Role::kUser) {
    digests = user_blobs_.Lacking(caller.name, std::move(digests));
  } else if (caller.role == Role::kAgent) {
    ASSIGN_OR_RETURN(digests, LackingOnNode(caller.name, std::move(digests)));
  }
  return digests.empty() ? absl::OkStatus() : NoSuchBlob(digests.front());
}

absl::Status BlobPermits::Check(const Credential& caller, const Tree& tree) {
  return caller.role == Role::kAdmin ? absl::OkStatus() : Check(caller, ContentOf(tree));
}

void BlobPermits::Grant(const Credential& caller, const Tree& tree, const std::string& listing) {
  if (caller.role != Role::kUser) return;
  UserBlobs::Sizes sizes;
  for (std::string& digest : ContentOf(tree)) sizes[std::move(digest)] = 0;
  if (!listing.empty()) sizes[listing] = 0;
  // On a full disk it holds until the next start, so that results can still be fetched.
  user_blobs_.Add(caller.name, sizes).IgnoreError();
}

absl::StatusOr<std::vector<std::string>> BlobPermits::LackingOnNode(
    const std::string& node, std::vector<std::string> digests) {
  using Jobs = std::vector<JobRecord>;
  const auto jobs_there = [&](EngineState& state) -> absl::StatusOr<Jobs> {
    Jobs jobs;
    const LiveNode* known = state.cluster.nodes().Find(node);
    if (known == nullptr) return jobs;
    for (const auto& [id, part] : known->parts) {
      // Only what matters here, since a job may have thousands of attempts.
      JobRecord& job = jobs.emplace_back();
      job.set_id(id);
      *job.mutable_spec() = part.job->spec();
      *job.add_attempts() = LastAttempt(*part.job);
    }
    // What it is asked to prefetch counts as the inputs of one more job.
    JobRecord& expected = jobs.emplace_back();
    expected.add_attempts();
    for (const std::string& tree : known->prefetch_trees) {
      expected.mutable_spec()->add_inputs()->set_tree(tree);
    }
    return jobs;
  };
  ASSIGN_OR_RETURN(const Jobs jobs, engine_.Read(jobs_there));
  for (const JobRecord& job : jobs) {
    for (const std::string& tree : StartingTreesOf(job)) std::erase(digests, tree);
    for (const PartRecord& part : LastAttempt(job).parts()) std::erase(digests, part.folder_tree());
  }
  absl::Status trouble;  // One job's lost files must not stop another.
  for (const JobRecord& job : jobs) {
    for (const std::string& tree : StartingTreesOf(job)) {
      if (digests.empty()) return digests;
      const absl::StatusOr<std::shared_ptr<const Digests>> content = ContentOfTree(tree);
      // The agent learns of a lost or damaged list when it asks for that.
      if (!IsLostTree(content.status())) trouble.Update(content.status());
      if (!content.ok()) continue;
      std::erase_if(digests,
                    [&](const std::string& digest) { return (*content)->contains(ToRaw(digest)); });
    }
    if (digests.empty()) return digests;
    const auto earlier =
        IsExporting(LastAttempt(job)) ? after_files_.ResultsOf(job.id()) : after_files_.Of(job);
    trouble.Update(earlier.status());
    if (!earlier.ok()) continue;
    std::erase_if(digests, [&](const std::string& digest) {
      return std::ranges::binary_search((*earlier)->digests, digest);
    });
  }
  if (!digests.empty()) RETURN_IF_ERROR(trouble);
  return digests;
}

absl::StatusOr<std::shared_ptr<const BlobPermits::Digests>> BlobPermits::ContentOfTree(
    const std::string& tree) {
  if (std::shared_ptr<const Digests> known = contents_.Find(tree)) return known;
  ASSIGN_OR_RETURN(const Tree files, blobs_.LoadTree(tree));
  auto digests = std::make_shared<Digests>();
  for (const auto& [path, entry] : files) {
    if (entry.has_digest()) digests->insert(ToRaw(entry.digest()));
  }
  contents_.Keep(tree, digests);
  return digests;
}

void BlobPermits::NoteStart(const Credential& caller, const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  if (starters_.size() >= kMaxUnfinishedUploads) starters_.clear();
  starters_[digest] = caller.role == Role::kUser ? caller.name : "";
}

void BlobPermits::NoteEnd(const std::string& digest) {
  const absl::MutexLock lock(mutex_);
  starters_.erase(digest);
}

bool BlobPermits::MayResume(const Credential& caller, const std::string& digest) const {
  if (caller.role == Role::kAdmin || caller.role == Role::kAgent) return true;
  const absl::MutexLock lock(mutex_);
  const auto starter = starters_.find(digest);
  return caller.role == Role::kUser && starter != starters_.end() && starter->second == caller.name;
}

}  // namespace muster
