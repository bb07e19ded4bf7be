#include "coordinator/retention/held_blobs.h"

#include "common/status/macros.h"

namespace muster {

absl::StatusOr<HeldBlobs::Content> HeldBlobs::Load(const HeldTree& tree) const {
  Content content = {.digests = {tree.digest}};
  const absl::StatusOr<Tree> files = LoadHeldFiles(tree, blobs_);
  content.is_lost = IsLostTree(files.status());
  if (content.is_lost) {
    RETURN_IF_ERROR(blobs_.CheckFoldersAreThere());
    return content;
  }
  RETURN_IF_ERROR(files.status());
  for (const auto& [path, entry] : *files) content.digests.push_back(entry.digest());
  return content;
}

absl::Status HeldBlobs::Update(const std::string& job_id, const JobTrees& trees) {
  for (const HeldTree& tree : trees.lasting) {
    if (lasting_trees_.contains(tree)) continue;
    ASSIGN_OR_RETURN(const Content content, Load(tree));
    for (const std::string& digest : content.digests) lasting_.insert(KeyOf(digest));
    if (!content.is_lost) lasting_trees_.insert(tree);  // Else an upload may yet heal it.
  }
  std::set<HeldTree>& held = changing_[job_id];
  for (const HeldTree& tree : trees.changing) {
    Content& known = contents_[tree];
    if (known.digests.empty() || known.is_lost) {
      ASSIGN_OR_RETURN(Content content, Load(tree));
      for (const std::string& digest : content.digests) ++counts_[KeyOf(digest)];
      for (const std::string& digest : known.digests) --counts_[KeyOf(digest)];
      content.job_count = known.job_count;
      known = std::move(content);
    }
    if (held.insert(tree).second) ++known.job_count;
  }
  for (const HeldTree& tree : std::exchange(held, trees.changing)) {
    if (!trees.changing.contains(tree)) Release(tree);
  }
  if (held.empty()) changing_.erase(job_id);
  return absl::OkStatus();
}

void HeldBlobs::Release(const HeldTree& tree) {
  Content& content = contents_.at(tree);
  if (--content.job_count > 0) return;
  for (std::string& digest : content.digests) {
    if (--counts_[KeyOf(digest)] > 0) continue;
    counts_.erase(KeyOf(digest));
    released_.push_back(std::move(digest));
  }
  contents_.erase(tree);
}

void HeldBlobs::StartOver(const std::set<std::string>& unfinished_job_ids) {
  lasting_trees_.clear();
  lasting_.clear();
  std::erase_if(changing_, [&](const auto& job) {
    if (unfinished_job_ids.contains(job.first)) return false;
    for (const HeldTree& tree : job.second) Release(tree);
    return true;
  });
}

bool HeldBlobs::IsLost(const std::string& tree) const {
  const auto content = contents_.find({tree});
  return content != contents_.end() && content->second.is_lost;
}

}  // namespace muster
