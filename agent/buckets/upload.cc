#include "agent/buckets/upload.h"

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "common/files/batches.h"
#include "common/files/digest.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::buckets {
namespace {

// What other nodes have written passes through this one's disk, this much at a time.
constexpr BatchLimits kScratchLimits = {.count = 5000, .bytes = kGiB};

int64_t SizeOfResult(const ResultObject& object) {
  return object.file != nullptr ? object.file->size_bytes() : 0;
}

class ResultSender {
 public:
  ResultSender(Session& session, const UploadRequest& request)
      : session_(session), request_(request) {
    for (const auto& [path, file] : request.at_hand) at_hand_[file.entry.digest()] = &file;
    for (const ResultObject& object : request.objects) total_bytes_ += SizeOfResult(object);
  }

  absl::Status Run() {
    const absl::Cleanup clear = [&] { RemoveAll(request_.scratch); };
    for (const auto batch : SplitIntoBatches(request_.objects, kScratchLimits, SizeOfResult)) {
      ASSIGN_OR_RETURN(const std::vector<fs::path> locations, Gather(batch));
      for (size_t i = 0; i < batch.size(); ++i) RETURN_IF_ERROR(Put(batch[i], locations[i]));
    }
    return session_.Call(RequestFor(store::v1::BUCKET_ACTION_FLUSH, request_.bucket), count_);
  }

 private:
  // Returns where the content of each is.
  absl::StatusOr<std::vector<fs::path>> Gather(std::span<const ResultObject> batch) {
    std::vector<fs::path> locations;
    Tree lacked;
    for (const ResultObject& object : batch) {
      fs::path& location = locations.emplace_back();
      if (SizeOfResult(object) == 0) continue;
      const std::string& digest = object.file->digest();
      const auto found = at_hand_.find(digest);
      if (found != at_hand_.end() && (found->second->entry.mode() & S_IRUSR) != 0 &&
          StampOf(found->second->location) == found->second->stamp) {
        location = found->second->location;
        continue;
      }
      v1::FileEntry& entry = lacked[digest] = *object.file;
      entry.set_path(digest);
      entry.set_mode(0600);
      location = request_.scratch / digest;
    }
    RemoveAll(request_.scratch);
    if (!lacked.empty()) RETURN_IF_ERROR(request_.transfer.Download(lacked, request_.scratch));
    return locations;
  }

  absl::Status Put(const ResultObject& object, const fs::path& location) {
    const int64_t size = SizeOfResult(object);
    BucketRequest put = RequestFor(store::v1::BUCKET_ACTION_PUT, request_.bucket);
    put.add_objects()->set_key(object.key);
    put.mutable_objects(0)->set_size_bytes(size);
    RETURN_IF_ERROR(session_.Send(put, "", count_));
    if (size == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Fd file, OpenFile(location, O_RDONLY | O_NONBLOCK));
    Hasher hasher;
    for (int64_t offset = 0; offset < size; offset += kMiB) {
      const int64_t wanted = std::min(kMiB, size - offset);
      ASSIGN_OR_RETURN(const std::string piece, ReadAt(file, offset, wanted, location));
      hasher.Update(piece);
      // Without its last piece, the object never appears.
      const bool is_last = offset + wanted == size;
      if (std::ssize(piece) != wanted || (is_last && hasher.Finish() != object.file->digest())) {
        return absl::DataLossError(Quoted(object.file->path()) + " has changed on the node");
      }
      RETURN_IF_ERROR(session_.Send({}, piece, count_));
    }
    return absl::OkStatus();
  }

  Session& session_;
  const UploadRequest& request_;
  absl::flat_hash_map<std::string_view, const LocalFile*> at_hand_;  // By digest.
  int64_t total_bytes_ = 0;
  int64_t done_bytes_ = 0;
  const Session::Handler count_ = [this](const BucketReply& reply, std::string_view /*data*/) {
    done_bytes_ += std::clamp<int64_t>(reply.put_bytes(), 0, total_bytes_ - done_bytes_);
    request_.on_progress(done_bytes_, total_bytes_);
    return absl::OkStatus();
  };
};

}  // namespace

absl::Status CheckCanWrite(Session& session, const BucketUrl& folder) {
  BucketRequest request = RequestFor(store::v1::BUCKET_ACTION_PROBE, folder.bucket);
  request.add_objects()->set_key(folder.Folder() + ".muster-check");
  return session.Call(request);
}

absl::Status Upload(Session& session, const UploadRequest& request) {
  return ResultSender(session, request).Run();
}

}  // namespace muster::buckets
