#include "agent/buckets/index.h"

#include <sys/file.h>

#include "common/files/digest.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"

namespace muster::buckets {
namespace {

// Each page follows its size and its digest, so that what a crash has left is never taken for one.
constexpr int64_t kDigestBytes = 64;
constexpr int64_t kPageHeadBytes = sizeof(uint32_t) + kDigestBytes;

fs::path IndexFolderOf(FileCache& cache) {
  return cache.blobs().folder().parent_path() / "buckets-v1";
}

// Invalid if another has the lock.
absl::StatusOr<Fd> TryLockIndex(const fs::path& path, int flags) {
  ASSIGN_OR_RETURN(Fd file, OpenFile(path, O_RDWR | O_APPEND | flags));
  if (::flock(file.get(), LOCK_EX | LOCK_NB) != 0 || !IsFileAt(file, path)) file.Close();
  return file;
}

}  // namespace

absl::StatusOr<Index> Index::Open(FileCache& cache, std::string_view name,
                                  const std::function<absl::Status()>& wait) {
  for (;;) {
    {
      const RevertToSelf agent;
      RETURN_IF_ERROR(MakeFolders(IndexFolderOf(cache), 0700));
      ASSIGN_OR_RETURN(Fd file, TryLockIndex(IndexFolderOf(cache) / DigestOf(name), O_CREAT));
      if (file.valid()) {
        ::futimens(file.get(), nullptr);
        return Index(std::move(file));
      }
    }
    RETURN_IF_ERROR(wait());
  }
}

void Index::Trim(FileCache& cache, absl::Time unused_since) {
  for (const fs::path& path : ListFolder(IndexFolderOf(cache))) {
    if (absl::FromUnixNanos(StampOf(path).modified_nanos) >= unused_since) continue;
    if (const Fd lock = TryLockIndex(path, 0).value_or(Fd()); lock.valid()) ::unlink(path.c_str());
  }
}

void Index::Read(const std::function<void(const Page&)>& take) {
  const auto read = [&](int64_t offset, int64_t size) {
    return ReadAt(file_, offset, size, "the index").value_or("");
  };
  int64_t offset = 0;
  for (Page page;; take(page)) {
    const std::string head = read(offset, kPageHeadBytes);
    if (head.empty()) return;
    uint32_t size = 0;
    if (head.size() == kPageHeadBytes) std::memcpy(&size, head.data(), sizeof size);
    const std::string bytes = read(offset + kPageHeadBytes, std::min(size, kMaxFrameBytes));
    if (!head.ends_with(DigestOf(bytes)) || !page.ParseFromString(bytes)) break;
    offset += kPageHeadBytes + size;
  }
  TruncateFile(file_, offset, "the index").IgnoreError();
}

void Index::Append(const Page& page) {
  const std::string bytes = page.SerializeAsString();
  const auto size = static_cast<uint32_t>(bytes.size());
  const std::string_view size_bytes(reinterpret_cast<const char*>(&size), sizeof size);
  WriteAll(file_, absl::StrCat(size_bytes, DigestOf(bytes), bytes), "the index").IgnoreError();
}

void Index::Clear() { TruncateFile(file_, 0, "the index").IgnoreError(); }

}  // namespace muster::buckets
