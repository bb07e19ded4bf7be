// A file that arrives piece by piece, and that a later process can go on with.
#pragma once

#include <string_view>

#include "absl/status/statusor.h"
#include "common/files/digest.h"
#include "common/files/scan.h"
#include "common/os/files.h"

namespace muster {

// Locked while it is open. What it holds then stays at its path, unless it is moved or discarded.
class PartialFile {
 public:
  // Starts with up to `keep` of the bytes that are at `path`, and counts them as it reads them. If
  // another writer has that file, this one works on a copy.
  static absl::StatusOr<PartialFile> Open(const fs::path& path, int64_t keep,
                                          const ByteCounter& count = nullptr);
  PartialFile(PartialFile&&) = default;
  PartialFile& operator=(PartialFile&&) = delete;
  ~PartialFile();

  absl::Status Append(std::string_view data);
  // Has the disk begin to write what has come, so that a flush at the end has little left to do.
  void WriteBack();
  // Appends what `source` has from here up to `size`; by reflink where the file system can.
  absl::Status AppendFrom(const fs::path& source, int64_t size, const ByteCounter& count);

  // Makes `path` the place where it stays. It moves there at once, unless another writer has that.
  void Rename(const fs::path& path);

  // Call one of these once, at the end.
  std::string Digest() { return hasher_.Finish(); }
  bool Matches(std::string_view digest) { return Digest() == digest; }
  absl::Status MoveTo(const fs::path& destination);
  void Discard();

  const Fd& file() const { return file_; }
  const fs::path& path() const { return path_; }
  int64_t size() const { return size_; }
  bool was_resumed() const { return was_resumed_; }

 private:
  explicit PartialFile(const fs::path& path) : path_(path), usual_path_(path) {}

  // Cuts the file off at `size`, and takes what it has up to there as received.
  absl::Status Adopt(int64_t size, const ByteCounter& count);

  fs::path path_;
  fs::path usual_path_;
  Fd file_;
  Hasher hasher_;
  int64_t size_ = 0;
  int64_t written_back_ = 0;
  bool was_resumed_ = false;
};

// Opens and locks the file, unless a PartialFile has it. `flags` are added to O_RDWR.
Fd TryLockPartialFile(const fs::path& path, int flags = 0);

}  // namespace muster
