#include "coordinator/blobs/user_blobs.h"

#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr std::string_view kUserBlobsHeading = "muster holdings 1\n";

std::string SizeLines(const UserBlobs::Sizes& sizes) {
  std::string text;
  for (const auto& [digest, size] : sizes) absl::StrAppend(&text, digest, " ", size, "\n");
  return text;
}

}  // namespace

UserBlobs::OfUser& UserBlobs::Of(const std::string& user) {
  const absl::MutexLock lock(mutex_);
  const auto [entry, is_new] = users_.try_emplace(user);
  // Names that differ in case must stay apart on any file system.
  if (is_new) entry->second.file = folder_ / DigestOf(user).substr(0, 32);
  return entry->second;
}

// A line that is lost or torn costs only an upload.
void UserBlobs::Load(OfUser& held) const {
  if (std::exchange(held.is_loaded, true)) return;
  std::ifstream file(held.file);
  for (std::string line; std::getline(file, line);) {
    const std::pair<std::string, std::string> words = absl::StrSplit(line, ' ');
    int64_t size = 0;
    if (IsDigest(words.first) && absl::SimpleAtoi(words.second, &size)) {
      held.sizes[words.first] = size;
    }
  }
  Prune(held);
}

void UserBlobs::Prune(OfUser& held) const {
  std::vector<std::string> digests;
  for (const auto& [digest, size] : held.sizes) digests.push_back(digest);
  const absl::StatusOr<BlobPlace::Found> found = blobs_.place().Find(digests);
  if (found.ok() && blobs_.place().CheckIsThere().ok()) {
    for (size_t i = 0; i < digests.size(); ++i) {
      if (!(*found)[i]) held.sizes.erase(digests[i]);
    }
  }
  if (held.sizes.size() < digests.size()) {
    const std::string text = absl::StrCat(kUserBlobsHeading, SizeLines(held.sizes));
    if (WritePrivateFile(held.file, text).ok()) mirror_.Save(held.file).IgnoreError();
  }
  const absl::Time oldest = absl::Now() - kClaimLifetime;
  absl::erase_if(held.reserved, [&](const auto& item) { return item.second.time < oldest; });
  held.bytes = 0;
  for (const auto& [digest, size] : held.sizes) held.bytes += size;
  for (const auto& [digest, reservation] : held.reserved) held.bytes += reservation.bytes;
}

std::vector<std::string> UserBlobs::Lacking(const std::string& user,
                                            std::vector<std::string> digests) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  Load(held);
  std::erase_if(digests, [&](const std::string& digest) { return held.sizes.contains(digest); });
  return digests;
}

absl::Status UserBlobs::Add(const std::string& user, const Sizes& sizes) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  Load(held);
  Sizes added;
  for (const auto& [digest, size] : sizes) {
    if (const auto reserved = held.reserved.extract(digest)) held.bytes -= reserved.mapped().bytes;
    if (!held.sizes.try_emplace(digest, size).second) continue;
    added[digest] = size;
    held.bytes += size;
  }
  if (added.empty()) return absl::OkStatus();
  if (FileSize(held.file) == 0) {
    RETURN_IF_ERROR(MakeFolders(folder_, 0700));
    RETURN_IF_ERROR(WritePrivateFile(held.file, kUserBlobsHeading));
    RETURN_IF_ERROR(mirror_.Save(held.file));
  }
  ASSIGN_OR_RETURN(const Fd file, OpenFile(held.file, O_WRONLY | O_APPEND));
  // The empty line ends one that a crash tore.
  const std::string lines = "\n" + SizeLines(added);
  RETURN_IF_ERROR(mirror_.Append(held.file, FileSize(held.file), lines));
  RETURN_IF_ERROR(WriteAll(file, lines, held.file));
  return ::fdatasync(file.get()) == 0 ? absl::OkStatus() : FileError("write", held.file);
}

absl::Status UserBlobs::Forget(const std::string& user) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  RETURN_IF_ERROR(mirror_.Remove(held.file));
  held.sizes.clear();
  held.reserved.clear();
  held.bytes = 0;
  if (::unlink(held.file.c_str()) == 0) SyncPath(folder_).IgnoreError();
  return absl::OkStatus();
}

void UserBlobs::Reserve(const std::string& user, const std::string& digest, int64_t bytes) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  Load(held);
  Reservation& reservation = held.reserved[digest];
  held.bytes += std::max<int64_t>(bytes - reservation.bytes, 0);
  reservation = {std::max(bytes, reservation.bytes), absl::Now()};
}

int64_t UserBlobs::Reserved(const std::string& user, const std::string& digest) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  const auto found = held.reserved.find(digest);
  return found != held.reserved.end() ? found->second.bytes : 0;
}

int64_t UserBlobs::Bytes(const std::string& user) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  Load(held);
  return held.bytes;
}

int64_t UserBlobs::Recount(const std::string& user) {
  OfUser& held = Of(user);
  const absl::MutexLock lock(held.mutex);
  Load(held);
  Prune(held);
  return held.bytes;
}

}  // namespace muster
