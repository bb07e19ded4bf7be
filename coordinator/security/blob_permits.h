// Which blobs a caller may read or build a job from. An admin has all, a user those that it holds,
// and an agent those that the jobs on its node start with, or that it should prefetch. Thread-safe.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "coordinator/blobs/user_blobs.h"
#include "coordinator/engine/after_files.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/recently_used.h"

namespace muster {

class BlobPermits {
 public:
  // What is passed by reference must outlive this object.
  BlobPermits(Engine& engine, const BlobStore& blobs, AfterFiles& after_files,
              fs::path user_blobs_folder, StateMirror& mirror)
      : engine_(engine),
        blobs_(blobs),
        after_files_(after_files),
        user_blobs_(std::move(user_blobs_folder), blobs, mirror) {}

  // BLOB_NOT_FOUND, as for one that does not exist, unless the caller may read all of them.
  absl::Status Check(const Credential& caller, std::vector<std::string> digests);
  // The same for the files of a tree.
  absl::Status Check(const Credential& caller, const Tree& tree);
  // For the files of the caller's own job. `listing` is the tree's digest, if that is stored.
  void Grant(const Credential& caller, const Tree& tree, const std::string& listing = "");

  // Whoever finishes an upload holds the blob, so a user may only go on with one that it began.
  void NoteStart(const Credential& caller, const std::string& digest);
  void NoteEnd(const std::string& digest);
  bool MayResume(const Credential& caller, const std::string& digest) const;

  UserBlobs& user_blobs() { return user_blobs_; }

 private:
  using Digests = absl::flat_hash_set<RawDigest>;

  absl::StatusOr<std::vector<std::string>> LackingOnNode(const std::string& node,
                                                         std::vector<std::string> digests);
  absl::StatusOr<std::shared_ptr<const Digests>> ContentOfTree(const std::string& tree);

  Engine& engine_;
  const BlobStore& blobs_;
  AfterFiles& after_files_;
  UserBlobs user_blobs_;
  RecentlyUsed<Digests> contents_;  // By tree.
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::string> starters_ ABSL_GUARDED_BY(mutex_);  // By digest.
};

}  // namespace muster
