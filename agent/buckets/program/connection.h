#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "agent/buckets/program/channel.h"
#include "agent/buckets/program/workers.h"
#include "common/s3/client.h"
#include "common/text/units.h"

namespace muster::buckets {

inline constexpr int64_t kPartBytes = 8 * kMiB;

// A job's way to its store: with its own settings and credentials, and no others. Thread-safe.
class Connection {
 public:
  using Client = const Aws::S3::S3Client&;
  using Failure = std::optional<Aws::S3::S3Error>;

  // What a request does, for the words about its failure.
  struct Purpose {
    std::string bucket;
    std::string_view permission;  // As in a policy: "s3:GetObject".
    std::string key;              // Empty if it is about no one object.
  };

  // `channel` and `workers` must outlive this object.
  Connection(Channel& channel, Workers& workers) : channel_(channel), workers_(workers) {}

  // Call it first, and while no other thread reads the environment.
  absl::Status Open(const BucketRequest& request);

  // Makes a request until it succeeds, or fails for good. An error names the cause and the fix.
  //   NOT_FOUND          There is no such object or upload.
  //   PERMISSION_DENIED  The credentials, or their lack, do not allow this one request.
  //   ABORTED            The object has another ETag than was asked for.
  absl::Status Try(const Purpose& purpose, absl::FunctionRef<Failure(Client)> request);

  // For a request that is made only once.
  Client ClientFor(const std::string& bucket);

  Channel& channel() const { return channel_; }
  Workers& workers() const { return workers_; }

 private:
  // Returns whether the error has told of another region than the one that was asked.
  bool FollowRegion(const std::string& bucket, Client asked, const Aws::S3::S3Error& error);
  absl::Status Explain(const Purpose& purpose, const Aws::S3::S3Error& error, int attempts) const;

  Channel& channel_;
  Workers& workers_;
  s3::ClientOptions options_;
  absl::Duration patience_;
  int most_attempts_ = 0;  // 0 for as many as there is patience for.

  absl::Mutex mutex_;
  std::map<std::string, std::string> regions_ ABSL_GUARDED_BY(mutex_);  // By bucket.
  std::map<std::string, std::unique_ptr<Aws::S3::S3Client>> clients_ ABSL_GUARDED_BY(mutex_);
};

template <typename Outcome>
Connection::Failure FailureOf(const Outcome& outcome) {
  return outcome.IsSuccess() ? std::nullopt : Connection::Failure(outcome.GetError());
}

}  // namespace muster::buckets
