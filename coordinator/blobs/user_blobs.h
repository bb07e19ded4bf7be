// The blobs that each user has uploaded, or that the user's jobs have made. Knowing a digest gives
// no right to any other. Thread-safe.
//
// Each user has a file: a heading, and then a digest and the bytes that it counts for on each line.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "coordinator/blobs/blob_store.h"

namespace muster {

class UserBlobs {
 public:
  using Sizes = absl::flat_hash_map<std::string, int64_t>;  // By digest.

  // The references must outlive this object.
  UserBlobs(fs::path folder, const BlobStore& blobs, StateMirror& mirror)
      : folder_(std::move(folder)), blobs_(blobs), mirror_(mirror) {}

  // Those of the digests that the user does not hold.
  std::vector<std::string> Lacking(const std::string& user, std::vector<std::string> digests);
  // Durably. What a job made counts for 0 bytes.
  absl::Status Add(const std::string& user, const Sizes& sizes);
  // For a new holder of the name.
  absl::Status Forget(const std::string& user);
  // Counts a blob that may yet arrive, until it is added or a day has passed. It gives no right.
  void Reserve(const std::string& user, const std::string& digest, int64_t bytes);
  int64_t Reserved(const std::string& user, const std::string& digest);
  // The bytes that the user has uploaded. Blobs that have been deleted count until the next
  // Recount.
  int64_t Bytes(const std::string& user);
  int64_t Recount(const std::string& user);

 private:
  struct Reservation {
    int64_t bytes = 0;
    absl::Time time;
  };
  struct OfUser {
    absl::Mutex mutex;
    fs::path file;
    bool is_loaded = false;
    Sizes sizes;
    absl::flat_hash_map<std::string, Reservation> reserved;  // By digest.
    int64_t bytes = 0;                                       // Of both.
  };

  OfUser& Of(const std::string& user);
  // Both need the user's lock.
  void Load(OfUser& held) const;
  void Prune(OfUser& held) const;

  const fs::path folder_;
  const BlobStore& blobs_;
  StateMirror& mirror_;
  absl::Mutex mutex_;
  std::map<std::string, OfUser> users_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
