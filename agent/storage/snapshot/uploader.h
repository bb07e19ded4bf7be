#pragma once

#include <map>
#include <string>

#include "agent/storage/snapshot/changes.h"
#include "agent/storage/snapshot/folder_scanner.h"

namespace muster {

// Knows what is stored of a job's folder on this node, and stores what has changed, reading nothing
// twice. For one thread at a time.
class Uploader {
 public:
  // `launch` and `transfer` must outlive this object.
  Uploader(const LaunchRecord& launch, const AttemptFolder& folder, const Transfer& transfer);

  // This node's part of the newest committed snapshot, or else what the attempt started with.
  const Tree& stored() const { return stored_; }
  void NoteCommitted(const std::string& tree);

  // As FolderScanner's, but the files that are known have their digests.
  absl::StatusOr<FolderScanner::Result> Scan(std::string_view announced,
                                             bool is_last = false) const;

  // Keeps the content of the manifest's changed files from the job's further work, with no copy of
  // a large one. Returns those that have changed since the scan.
  Paths Freeze(LocalFiles& manifest);
  // Returns the tree's digest, and fills in the files'. ABORTED if a file was rewritten in place.
  // With `offers_all`, the coordinator is sent whatever it has lost of the unchanged files too.
  absl::StatusOr<std::string> Upload(LocalFiles& manifest, bool offers_all = false);
  // Of the frozen files, those that have changed. Lets go of all.
  Paths Thaw(const LocalFiles& manifest);

 private:
  using Stamp = std::tuple<uint64_t, int64_t, int64_t>;

  static Stamp KeyOf(const FileStamp& stamp) {
    return {stamp.inode, stamp.size, stamp.modified_nanos};
  }
  Paths Rewritten(const LocalFiles& manifest) const;

  const AttemptFolder folder_;
  const Transfer& transfer_;
  const FolderScanner scanner_;
  std::string stored_digest_;
  Tree stored_;
  std::string uploaded_digest_;
  Tree uploaded_;
  // Of large files, which may be renamed, or be in a snapshot that is not committed.
  std::map<Stamp, std::string> digests_;
  // They could be written again within the tick of the clock in which they were read.
  Paths racy_;
  Paths linked_;
};

}  // namespace muster
