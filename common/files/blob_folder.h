// A folder of blobs, as the coordinator keeps it. On shared storage, other machines use it too.
#pragma once

#include <list>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "common/files/partial_file.h"

namespace muster {

// Every digest passed in must satisfy IsDigest.
struct BlobFolder {
  fs::path root;

  // A string, since a path takes several times as long to make.
  std::string PathOf(std::string_view digest) const {
    return absl::StrCat(root.native(), "/", digest.substr(0, 2), "/", digest);
  }
  fs::path incoming() const { return root / "incoming"; }
  fs::path PartialOf(std::string_view digest) const { return incoming() / digest; }
};

// DIGEST_MISMATCH, for content that has been sent under another's digest.
absl::Status DigestMismatch(std::string_view digest);

// Adds blobs, which get the folder's own permissions. None is in the folder before it is whole,
// checked against its digest and on the disk. Any number of writers may be at work at once.
class BlobWriter {
 public:
  explicit BlobWriter(BlobFolder folder);
  // Keeps the blobs that are whole, so that a retry need not send them again.
  ~BlobWriter() { Flush().IgnoreError(); }

  // As PartialFile::Open, for what an earlier writer has left of this blob.
  absl::StatusOr<PartialFile> Start(std::string_view digest, int64_t keep,
                                    const ByteCounter& count = nullptr) const;
  // DATA_LOSS, and the content is discarded, unless it matches the digest.
  absl::Status Add(const std::string& digest, PartialFile content);
  // Returns once all that were added are in the folder.
  absl::Status Flush();

 private:
  absl::Status MakeFolder(const fs::path& path) const;

  const BlobFolder folder_;
  mode_t folder_mode_ = 0700;
  std::list<std::pair<std::string, PartialFile>> whole_;
};

}  // namespace muster
