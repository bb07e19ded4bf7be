#include "coordinator/blobs/retention/held_blobs.h"

#include "common/status/macros.h"
#include "coordinator/blobs/disk_space.h"

namespace muster {
namespace {

uint32_t BlocksOf(const std::optional<BlobInfo>& blob) {
  return blob ? std::min<int64_t>(RoomFor(blob->size) / kDiskBlockBytes, UINT32_MAX) : 0;
}

std::set<std::string_view> DigestsOf(const Tree& files) {
  std::set<std::string_view> digests;
  for (const auto& [path, entry] : files) digests.insert(entry.digest());
  return digests;
}

}  // namespace

absl::Status HeldBlobs::Hold(Owner& owner, const std::vector<std::string>& digests,
                             Content& content) {
  std::vector<std::string> added;
  for (const std::string& digest : digests) {
    if (!owner.blobs.contains(KeyOf(digest))) added.push_back(digest);
  }
  // From the place, since a listing says whatever its sender likes.
  ASSIGN_OR_RETURN(const BlobPlace::Found found, blobs_.place().Find(added));
  for (size_t i = 0; i < added.size(); ++i) {
    owner.blobs[KeyOf(added[i])].blocks = BlocksOf(found[i]);
  }
  for (const std::string& digest : digests) {
    Blob& blob = owner.blobs[KeyOf(digest)];
    if (blob.tree_count++ == 0) {
      ++owner_counts_[KeyOf(digest)];
      for (int64_t* sum : {&bytes_, &owner.bytes, &content.added_bytes}) {
        *sum += blob.blocks * kDiskBlockBytes;
      }
    }
    content.bytes += blob.blocks * kDiskBlockBytes;
  }
  return absl::OkStatus();
}

void HeldBlobs::Release(Owner& owner, const std::string& digest) {
  const auto blob = owner.blobs.find(KeyOf(digest));
  if (--blob->second.tree_count > 0) return;
  for (int64_t* sum : {&bytes_, &owner.bytes}) *sum -= blob->second.blocks * kDiskBlockBytes;
  owner.blobs.erase(blob);
  if (--owner_counts_[KeyOf(digest)] > 0) return;
  owner_counts_.erase(KeyOf(digest));
  released_.push_back(digest);
}

absl::Status HeldBlobs::HoldFiles(Owner& owner, const HeldTree& tree, Content& content) {
  const absl::StatusOr<Tree> files = LoadHeldFiles(tree, blobs_);
  if (IsLostTree(files.status())) {
    RETURN_IF_ERROR(blobs_.place().CheckIsThere());
    lost_.emplace(tree, &owner);
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(files.status());
  const std::set<std::string_view> digests = DigestsOf(*files);
  RETURN_IF_ERROR(Hold(owner, std::vector<std::string>(digests.begin(), digests.end()), content));
  lost_.erase({tree, &owner});
  return absl::OkStatus();
}

void HeldBlobs::Release(Owner& owner, Contents::iterator tree) {
  if (--tree->second.job_count > 0) return;
  if (lost_.erase({tree->first, &owner}) == 0) {
    const absl::StatusOr<Tree> files = LoadHeldFiles(tree->first, blobs_);
    is_exact_ &= files.ok();
    if (files.ok()) {
      for (const std::string_view digest : DigestsOf(*files)) Release(owner, std::string(digest));
    }
  }
  Release(owner, tree->first.digest);
  owner.trees.erase(tree);
}

absl::StatusOr<HeldBlobs::JobBytes> HeldBlobs::Update(const std::string& job_id,
                                                      const std::string& owner_name,
                                                      const std::set<HeldTree>& trees) {
  Job& job = jobs_[job_id];
  if (job.owner == nullptr) job.owner = &owners_[owner_name];
  Owner& owner = *job.owner;
  // The new trees come first, so that what they share with the old is never let go.
  const size_t old_count = job.trees.size();
  for (const HeldTree& tree : trees) {
    auto known = owner.trees.find(tree);
    if (known == owner.trees.end()) {
      Content content;
      RETURN_IF_ERROR(Hold(owner, {tree.digest}, content));
      if (absl::Status held = HoldFiles(owner, tree, content); !held.ok()) {
        Release(owner, tree.digest);
        return held;
      }
      known = owner.trees.emplace(tree, content).first;
    } else if (lost_.contains({tree, &owner})) {
      RETURN_IF_ERROR(HoldFiles(owner, tree, known->second));
    }
    ++known->second.job_count;
    job.trees.push_back(known);
  }
  for (size_t i = 0; i < old_count; ++i) Release(owner, job.trees[i]);
  job.trees.erase(job.trees.begin(), job.trees.begin() + static_cast<ptrdiff_t>(old_count));
  JobBytes bytes;
  for (const Contents::iterator tree : job.trees) {
    bytes.largest_tree = std::max(bytes.largest_tree, tree->second.bytes);
    if (tree->second.job_count == 1) bytes.added += tree->second.added_bytes;
  }
  return bytes;
}

void HeldBlobs::Remove(const std::string& job_id) {
  const auto job = jobs_.extract(job_id);
  if (job.empty()) return;
  for (const Contents::iterator tree : job.mapped().trees) Release(*job.mapped().owner, tree);
}

absl::Status HeldBlobs::Heal() {
  for (const auto& [tree, owner] : std::vector(lost_.begin(), lost_.end())) {
    RETURN_IF_ERROR(HoldFiles(*owner, tree, owner->trees.at(tree)));
  }
  return absl::OkStatus();
}

void HeldBlobs::Clear() {
  jobs_.clear();
  lost_.clear();
  owners_.clear();
  owner_counts_.clear();
  bytes_ = 0;
  is_exact_ = true;
}

bool HeldBlobs::IsLost(const std::string& tree) const {
  const auto first = lost_.lower_bound({HeldTree{tree}, nullptr});
  return first != lost_.end() && first->first == HeldTree{tree};
}

std::map<std::string, int64_t> HeldBlobs::BytesByOwner() const {
  std::map<std::string, int64_t> bytes;
  for (const auto& [name, owner] : owners_) bytes[name] = owner.bytes;
  return bytes;
}

}  // namespace muster
