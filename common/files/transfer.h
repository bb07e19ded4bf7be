// Moves trees of files to and from the coordinator: in chunks, or through storage that both see.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/files/chunk_writer.h"
#include "common/files/direct/direct_transfer.h"
#include "common/files/scan.h"
#include "common/files/tree.h"
#include "common/files/unpack.h"
#include "grpcpp/channel.h"
#include "muster/v1/files.grpc.pb.h"

namespace muster {

inline constexpr int kMaxDigestsPerCall = 10'000;
// Each has a window of its own, which takes memory.
inline constexpr size_t kMostStreams = 4;

struct TransferProgress {
  std::string_view activity;  // "hashing", "uploading", "checking" or "fetching"
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;
};
using ProgressListener = std::function<void(const TransferProgress&)>;

// The functions are called from any thread, but one at a time.
struct TransferOptions {
  // Called after a transient failure. It may wait; true tries again with what is still missing.
  std::function<bool(const absl::Status&)> should_retry;
  ByteCounter count;
  ProgressListener on_progress;
  std::string attempt_id;          // An agent's uploads count for this attempt's owner.
  std::optional<v1::JobSpec> job;  // What a client uploads for, so that its nodes may follow.
  // Hears of a detour that makes the transfer slower. By default that is logged.
  std::function<void(const std::string&)> warn;
};

// A transfer that is cut off goes on where it was, also within a file and in another process.
// Thread-safe.
class Transfer {
 public:
  Transfer(const std::shared_ptr<grpc::Channel>& channel, TransferOptions options)
      : stub_(v1::BlobService::NewStub(channel)), options_(std::move(options)) {}

  // Hashes the files, uploads those that the coordinator lacks, and returns the tree's digest.
  // ABORTED if a file changes meanwhile. One without a location is known to be stored.
  absl::StatusOr<std::string> Upload(LocalFiles& files) const;
  // The same for several trees at once. `hash` does for all of them what HashFiles does.
  using Hashing = absl::FunctionRef<absl::Status(const ByteCounter&, const HashedListener&)>;
  absl::StatusOr<std::vector<std::string>> UploadAll(const std::vector<LocalFiles*>& trees,
                                                     Hashing hash) const;

  absl::StatusOr<Tree> LoadTree(const std::string& digest) const;
  // Writes the tree's files under `folder`, over any of the same path that differ. It goes on past
  // content that is damaged or missing, and then names those files with DATA_LOSS or NOT_FOUND.
  absl::Status Download(const Tree& tree, const fs::path& folder) const;
  // The same for what an Unpacker that has been started is missing.
  absl::Status Download(Unpacker& unpacker) const;

  // Appends a file to `content` while another uploads it. Fails past `size`.
  absl::Status FollowUpload(const std::string& id, int64_t size, PartialFile& content) const;

  // The storage that this machine shares with the cluster; empty if it does not see it.
  absl::StatusOr<v1::DescribeStorageResponse> SharedStorage() const;

  // Counts the bytes of one activity, for both `count` and `on_progress`.
  ByteCounter Meter(std::string_view activity, int64_t total_bytes, int64_t done_bytes = 0) const;
  // For a caller that waits for another's transfer: fails once this one should be given up.
  absl::Status CheckIsWanted() const;

 private:
  // A file, or else bytes in memory.
  struct Source {
    std::string digest;  // It may be filled in while the first pieces are being sent.
    const LocalFile* file = nullptr;
    std::string_view bytes;
    int64_t offset = 0;  // The coordinator has this much.

    int64_t size() const { return file != nullptr ? file->entry.size_bytes() : std::ssize(bytes); }
    bool is_in_memory() const { return file == nullptr || file->content != nullptr; }
    std::string_view memory() const { return file != nullptr ? *file->content : bytes; }
  };
  using Sources = std::vector<Source*>;
  using ChunkSink = std::function<absl::Status(const v1::BlobChunk&)>;

  absl::Status Retrying(const std::function<absl::Status()>& attempt) const;
  // Empty unless this machine may use the coordinator's blobs in this way: R_OK or W_OK.
  absl::StatusOr<fs::path> SharedBlobFolder(int use) const;
  // Nothing unless the cluster has an object store.
  absl::StatusOr<std::optional<DirectOptions>> ObjectStore() const;

  // In early_upload.cc.
  class Digests;
  absl::Status HashWhileSending(const std::vector<LocalFiles*>& trees, Hashing hash) const;
  absl::Status SendEarly(const LocalFile& file, const LocalFile& before, Digests& digests) const;

  absl::Status SendMissing(Sources sources) const;
  absl::Status KeepMissing(Sources& sources) const;
  static void WriteDirectly(const Sources& sources, const fs::path& folder,
                            const ByteCounter& count);
  // Returns whether any may have arrived.
  absl::StatusOr<bool> SendToObjectStore(const Sources& sources, const ByteCounter& count) const;
  absl::Status Send(std::span<Source* const> sources, const ByteCounter& count) const;
  static absl::Status SendBlob(const Source& source, const ByteCounter& count,
                               ChunkWriter<v1::UploadBlobsRequest>& writer);
  static absl::Status CheckAreUnchanged(std::span<Source* const> sources);

  absl::Status ReceiveMissing(Unpacker& unpacker, const ByteCounter& count) const;
  absl::Status ReceiveBatch(std::span<const Unpacker::Wanted> blobs, Unpacker& unpacker,
                            const ByteCounter& count) const;
  void ReportDamage(const Unpacker::Wanted& blob) const;
  absl::Status Receive(v1::DownloadBlobsRequest request, const ChunkSink& sink) const;

  std::unique_ptr<v1::BlobService::Stub> stub_;
  TransferOptions options_;
  mutable absl::Mutex options_mutex_;
  mutable std::atomic<bool> may_share_messages_ = false;
  mutable absl::Mutex mutex_;
  mutable std::optional<v1::DescribeStorageResponse> storage_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
