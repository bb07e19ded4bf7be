// Who is about to refer to a blob that no job may hold yet. A claim shields it from deletion.
// Thread-safe. Every digest passed in must satisfy IsDigest.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "coordinator/blobs/blob_place.h"
#include "coordinator/store/state_mirror.h"

namespace muster {

// The start of a digest. Two that are equal by chance only keep a blob for longer.
using BlobKey = uint64_t;
BlobKey KeyOf(std::string_view digest);

// No claim lasts longer. An upload that may have taken this long asks what is missing again.
inline constexpr absl::Duration kClaimLifetime = absl::Hours(24);

class BlobClaims {
 public:
  // Clients' claims outlast a restart in the `journal`, as far as that can be written.
  explicit BlobClaims(fs::path journal, StateMirror& mirror = StateMirror::None());

  // For a submit that may follow, or whatever else has no end that the coordinator would see.
  void AddForClient(const std::vector<std::string>& digests);
  // For a client that has been given a list of files. It lapses once downloads have ceased.
  void AddForDownload(const std::vector<std::string>& digests);
  // `unseen` is how long it may go on without another call.
  void NoteDownload(absl::Duration unseen = absl::ZeroDuration());
  // For one question of an agent's about what is missing. An upload's last one ends with its tree.
  void AddForNode(const std::string& node, std::vector<std::string> digests);
  // The node is uploading for an attempt that is over, for `patience` at most.
  void BeginDelivery(const std::string& node, absl::Duration patience);
  void EndDelivery(const std::string& node);

  struct NodeUploads {
    absl::Time since;             // None that is still under way began earlier.
    std::set<std::string> trees;  // These are in jobs' records, so their uploads are over.
  };
  // Ends the claims that no upload needs any more, and returns their digests.
  std::vector<std::string> EndForNodes(
      const std::function<NodeUploads(const std::string& node)>& uploads_of);
  bool IsClaimedByNode(const std::string& digest) const;
  // Forgets clients' claims that have lapsed.
  void Compact();
  // From now on, any blob that has been written or asked for so far counts as a client's.
  void DistrustPast();

  struct Terms {
    absl::Time clients_since;  // Earlier claims of clients do not count.
    // Nodes' claims are lost in a restart. What was asked for between this and the start stays.
    absl::Time nodes_since = absl::InfiniteFuture();
    bool honours_downloads = true;
  };
  struct Candidate {
    std::string digest;
    BlobInfo info;
    Terms terms;
  };
  // Has `remove` delete those that nobody claims. A new claim on one of them waits for that.
  void DeleteUnclaimed(std::span<const Candidate> candidates,
                       absl::FunctionRef<void(BlobPlace::Digests)> remove);

 private:
  struct Question {
    absl::Time time;
    std::vector<std::string> digests;
  };
  struct Delivery {
    absl::Time start;
    absl::Time end;
  };

  bool IsClaimed(const Candidate& blob, absl::Time now) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void AwaitDeletionOf(const std::vector<std::string>& digests)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Load() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Save() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const fs::path journal_;
  StateMirror& mirror_;
  const absl::Time started_ = absl::Now();
  mutable absl::Mutex mutex_;
  // Of a blob that was last touched before this, nobody knows who did it.
  absl::Time known_since_ ABSL_GUARDED_BY(mutex_) = started_;
  absl::flat_hash_map<BlobKey, absl::Time> clients_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<BlobKey, absl::Time> downloads_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_download_ ABSL_GUARDED_BY(mutex_);
  // By node, and then by a hash of the digests, so that a retry adds nothing.
  std::map<std::string, std::map<size_t, Question>> questions_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<BlobKey, int> question_counts_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Delivery> deliveries_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_set<BlobKey> being_deleted_ ABSL_GUARDED_BY(mutex_);
  absl::CondVar deleted_;
};

}  // namespace muster
