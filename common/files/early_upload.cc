// Uploads large files while they are being hashed. The hashing is never held up, and an upload ends
// as soon as its digest shows it to be needless. Whatever fails here is left to the usual upload.
#include "absl/container/flat_hash_map.h"
#include "common/files/transfer.h"
#include "common/os/parallel.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// By its ctime too, which no program can set back.
bool IsAsItWas(const LocalFile& then) {
  const absl::StatusOr<LocalFile> now = ScanFile(then.location, "");
  return now.ok() && now->stamp == then.stamp && now->changed_nanos == then.changed_nanos;
}

}  // namespace

// Those of the large files, as the hashing threads find them. Thread-safe.
class Transfer::Digests {
 public:
  void Add(std::span<LocalFile* const> files) {
    const absl::MutexLock lock(mutex_);
    for (const LocalFile* file : files) {
      if (file->entry.size_bytes() >= kLeastOverlappedBytes) known_[file] = file->entry.digest();
    }
  }
  void End() {
    const absl::MutexLock lock(mutex_);
    has_ended_ = true;
  }
  bool has_ended() const {
    const absl::MutexLock lock(mutex_);
    return has_ended_;
  }

  // Empty while it is not known. Fails if the hashing has.
  absl::StatusOr<std::string> Of(const LocalFile& file, bool waits) const {
    const auto may_answer = [&] { return !waits || has_ended_ || known_.contains(&file); };
    const absl::MutexLock lock(mutex_, absl::Condition(&may_answer));
    if (const auto found = known_.find(&file); found != known_.end()) return found->second;
    if (has_ended_) return absl::CancelledError();
    return "";
  }

 private:
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<const LocalFile*, std::string> known_;
  bool has_ended_ = false;
};

absl::Status Transfer::HashWhileSending(const std::vector<LocalFiles*>& trees, Hashing hash) const {
  int64_t bytes = 0;
  std::vector<std::pair<const LocalFile*, LocalFile>>
      large;  // With how each is before the hashing.
  for (const LocalFiles* files : trees) {
    bytes += BytesToHash(*files);
    for (const auto& [path, file] : *files) {
      const bool is_large = file.entry.size_bytes() >= kLeastOverlappedBytes;
      if (!is_large || !NeedsHashing(file)) continue;
      if (auto now = ScanFile(file.location, path); now.ok()) large.emplace_back(&file, *now);
    }
  }
  const ByteCounter count = Meter("hashing", bytes);
  if (large.empty()) return hash(count, nullptr);
  // Both of these ways past the coordinator need the digest first.
  ASSIGN_OR_RETURN(const fs::path shared, SharedBlobFolder(W_OK));
  ASSIGN_OR_RETURN(const std::optional<DirectOptions> store, ObjectStore());
  if (!shared.empty() || store) return hash(count, nullptr);
  Digests digests;
  return ParallelFor(2, [&](size_t task) {
    if (task == 0) {
      absl::Status status = hash(count, std::bind_front(&Digests::Add, &digests));
      digests.End();
      return status;
    }
    for (const auto& [file, before] : large) {
      if (digests.has_ended()) break;
      const absl::Status status = SendEarly(*file, before, digests);
      if (!status.ok() && !absl::IsAlreadyExists(status)) break;
    }
    return absl::OkStatus();
  });
}

// ALREADY_EXISTS if the coordinator has it, or more of it than has been sent here.
absl::Status Transfer::SendEarly(const LocalFile& file, const LocalFile& before,
                                 Digests& digests) const {
  Source source = {.file = &file};
  int64_t sent = 0;
  const auto name_if_known = [&]() -> absl::Status {
    if (!source.digest.empty()) return absl::OkStatus();
    const bool is_last_next = source.size() - sent <= kBlobChunkBytes;
    ASSIGN_OR_RETURN(source.digest, digests.Of(file, /*waits=*/is_last_next));
    if (source.digest.empty()) return absl::OkStatus();
    // Two reads side by side could agree on a mixture of old and new. The usual upload sees that.
    if (!IsAsItWas(before)) return ChangedMeanwhile(before);
    Source stored = source;
    Sources missing = {&stored};
    RETURN_IF_ERROR(KeepMissing(missing));
    return missing.empty() || stored.offset > sent ? absl::AlreadyExistsError("")
                                                   : absl::OkStatus();
  };
  RETURN_IF_ERROR(name_if_known());
  // Only one activity is shown at a time.
  ByteCounter count = Meter("", 0);
  bool is_shown = false;
  Source* const only = &source;
  return Send({&only, 1}, [&](int64_t bytes) {
    if (digests.has_ended() && !std::exchange(is_shown, true)) {
      count = Meter("uploading", source.size(), sent);
    }
    sent += bytes;
    RETURN_IF_ERROR(count(bytes));
    return name_if_known();
  });
}

}  // namespace muster
