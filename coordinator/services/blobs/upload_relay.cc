#include "coordinator/services/blobs/upload_relay.h"

#include "common/files/chunk_writer.h"
#include "common/files/digest.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"

namespace muster {

struct UploadRelay::Growing {
  enum class State { kArriving, kWhole, kFailed };

  Fd file;
  absl::Mutex mutex;
  int64_t size = 0;
  State state = State::kArriving;
};

UploadRelay::Feed::Feed(UploadRelay& relay, Fd file, int64_t size, const std::string& owner,
                        const std::vector<std::string>& nodes)
    : relay_(relay), id_(RandomHex(16)), growing_(std::make_shared<Growing>()) {
  growing_->file = std::move(file);
  {
    const absl::MutexLock lock(relay_.mutex_);
    relay_.files_[id_] = growing_;
  }
  v1::ArrivingFile arriving;
  arriving.set_id(id_);
  arriving.set_size_bytes(size);
  relay_.engine_.Post([arriving, owner, nodes](EngineState& state, absl::Time /*now*/) {
    state.cluster.arriving_files().Begin(arriving, owner, nodes);
    return absl::OkStatus();
  });
}

UploadRelay::Feed::~Feed() {
  relay_.engine_.Post([id = id_, digest = digest_](EngineState& state, absl::Time now) {
    state.cluster.arriving_files().End(id, digest, now);
    return absl::OkStatus();
  });
  {
    const absl::MutexLock lock(growing_->mutex);
    growing_->state = digest_.empty() ? Growing::State::kFailed : Growing::State::kWhole;
  }
  const absl::MutexLock lock(relay_.mutex_);
  relay_.files_.erase(id_);
}

void UploadRelay::Feed::GrowTo(int64_t size) {
  const absl::MutexLock lock(growing_->mutex);
  growing_->size = size;
}

absl::Status UploadRelay::Follow(const std::string& id, const std::string& node,
                                 const grpc::ServerContext& call,
                                 grpc::ServerWriter<v1::FollowUploadResponse>& writer) {
  std::shared_ptr<Growing> growing;
  if (engine_.Read(
          [&](EngineState& state) { return state.cluster.arriving_files().IsFor(id, node); })) {
    const absl::MutexLock lock(mutex_);
    if (const auto found = files_.find(id); found != files_.end()) growing = found->second;
  }
  if (growing == nullptr) {
    return ApiError(v1::ERROR_REASON_BLOB_NOT_FOUND, "no such upload is under way for this node");
  }
  using enum Growing::State;
  int64_t sent = 0;
  const auto has_news = [&] { return growing->size > sent || growing->state != kArriving; };
  for (v1::FollowUploadResponse piece; !call.IsCancelled();) {
    growing->mutex.LockWhenWithTimeout(absl::Condition(&has_news), absl::Seconds(1));
    const int64_t length = std::min(growing->size - sent, kBlobChunkBytes);
    const bool is_whole = growing->state == kWhole;
    growing->mutex.unlock();
    if (length == 0 && is_whole) return absl::OkStatus();
    std::string& data = *piece.mutable_data();
    data.resize(length);
    ASSIGN_OR_RETURN(const size_t filled, ReadInto(growing->file, sent, data, "an upload"));
    // After the reading, since the next upload may write to the file that this one has left.
    if (const absl::MutexLock lock(growing->mutex);
        growing->state == kFailed || filled < data.size()) {
      return absl::AbortedError("the upload was given up");
    }
    if (length > 0 && !writer.Write(piece)) break;
    sent += length;
  }
  return absl::CancelledError();
}

}  // namespace muster
