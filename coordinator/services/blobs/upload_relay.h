#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "coordinator/engine/engine.h"
#include "muster/v1/files.grpc.pb.h"

namespace muster {

// Passes files on to nodes while they are being uploaded. A node gets only the bytes that this
// upload has brought, so naming a digest gives nobody another's content. Thread-safe.
class UploadRelay {
  struct Growing;

 public:
  // The uploader's end. Unless it is finished, the upload counts as failed.
  class Feed {
   public:
    // `file` reads what arrives.
    Feed(UploadRelay& relay, Fd file, int64_t size, const std::string& owner,
         const std::vector<std::string>& nodes);
    Feed(const Feed&) = delete;
    ~Feed();

    void GrowTo(int64_t size);
    // All has arrived, and has this digest.
    void Finish(const std::string& digest) { digest_ = digest; }

   private:
    UploadRelay& relay_;
    const std::string id_;
    const std::shared_ptr<Growing> growing_;
    std::string digest_;
  };

  // `engine` must outlive this object.
  explicit UploadRelay(Engine& engine) : engine_(engine) {}

  absl::Status Follow(const std::string& id, const std::string& node,
                      const grpc::ServerContext& call,
                      grpc::ServerWriter<v1::FollowUploadResponse>& writer);

 private:
  Engine& engine_;
  absl::Mutex mutex_;
  std::map<std::string, std::shared_ptr<Growing>> files_ ABSL_GUARDED_BY(mutex_);  // By id.
};

}  // namespace muster
