#include "coordinator/engine/after_files.h"

#include "absl/strings/str_join.h"
#include "common/files/digest.h"
#include "common/status/macros.h"
#include "coordinator/blobs/job_files.h"

namespace muster {
namespace {

// Up to this, the jobs' files go into one list, which costs the node one download.
constexpr size_t kMaxMergedEntries = 100'000;

void AddListing(const std::string& folder, const Tree& tree, AfterFiles::Files& files) {
  std::string bytes = SerializeTree(tree);
  const std::string digest = DigestOf(bytes);
  files.listings.push_back({folder, digest, std::move(bytes)});
  files.digests.push_back(digest);
  std::ranges::move(ContentOf(tree), std::back_inserter(files.digests));
}

}  // namespace

absl::StatusOr<AfterFiles::Files> AfterFiles::Gather(const v1::JobSpec& spec) const {
  Files files;
  Tree merged;
  std::set<std::string> folders;
  for (const std::string& id : spec.after()) {
    ASSIGN_OR_RETURN(const JobRecord earlier,
                     engine_.Read([&](EngineState& state) { return state.FindJob(id); }));
    ASSIGN_OR_RETURN(const Tree tree, FilesOf(earlier, {}, blobs_));
    std::string folder = earlier.spec().name();
    if (!folders.insert(folder).second) folder += "-" + id;
    if (merged.size() + tree.size() > kMaxMergedEntries) {
      AddListing(folder, tree, files);
    } else if (tree.empty()) {
      merged[folder].set_path(folder);
      merged[folder].set_folder(true);
    } else {
      merged.merge(MovedUnder(folder, tree));
    }
  }
  if (!merged.empty()) AddListing(".", merged, files);
  std::ranges::sort(files.digests);
  return files;
}

absl::StatusOr<std::shared_ptr<const AfterFiles::Files>> AfterFiles::Of(const JobRecord& job) {
  return Remembered(DigestOf(absl::StrJoin(job.spec().after(), " ")),
                    [&] { return Gather(job.spec()); });
}

absl::StatusOr<std::shared_ptr<const AfterFiles::Files>> AfterFiles::ResultsOf(
    std::string_view job_id) {
  return Remembered(std::string(job_id), [&]() -> absl::StatusOr<Files> {
    ASSIGN_OR_RETURN(const JobRecord job,
                     engine_.Read([&](EngineState& state) { return state.FindJob(job_id); }));
    ASSIGN_OR_RETURN(const Tree tree, FilesOf(job, {}, blobs_));
    Files files;
    AddListing(".", tree, files);
    std::ranges::sort(files.digests);
    return files;
  });
}

absl::StatusOr<std::shared_ptr<const AfterFiles::Files>> AfterFiles::Remembered(
    const std::string& key, absl::FunctionRef<absl::StatusOr<Files>()> gather) {
  int64_t generation = 0;
  {
    const absl::MutexLock lock(mutex_);
    if (std::shared_ptr<const Files> known = known_.Find(key)) return known;
    generation = generation_;
  }
  ASSIGN_OR_RETURN(Files gathered, gather());
  auto files = std::make_shared<const Files>(std::move(gathered));
  const absl::MutexLock lock(mutex_);
  if (generation == generation_) known_.Keep(key, files);
  return files;
}

void AfterFiles::Forget() {
  const absl::MutexLock lock(mutex_);
  known_.Clear();
  ++generation_;
}

}  // namespace muster
