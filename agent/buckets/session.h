#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "agent/buckets/frames.h"
#include "common/os/process.h"
#include "muster/v1/job.pb.h"

namespace muster::buckets {

// What muster-s3 gets: the job's own AWS settings, and from the node only its proxies and
// certificates.
Environment SettingsOf(const v1::JobSpec& spec, const Environment& secrets,
                       const Environment& inherited);

// Marks an error that comes from a job's bucket or its settings, and says nothing against the node.
absl::Status BucketError(absl::StatusCode code, std::string_view message);
bool IsBucketError(const absl::Status& status);
// Puts `lead` in front of such an error's message, and leaves any other as it is.
absl::Status WithLead(std::string_view lead, const absl::Status& status);

// A running muster-s3. It can be used again after a BucketError, unless that ended a put. For one
// thread.
class Session {
 public:
  struct Options {
    Environment settings;
    std::optional<UnixIds> ids;  // The job's account, if that is not the agent's.
    absl::Duration patience;     // With a store that is away or busy.
    // Called at least ten times a second during a request. Its failure ends that.
    std::function<absl::Status()> check;
    // Told why a request is being tried again.
    std::function<void(std::string_view)> on_trouble;
  };
  using Handler = std::function<absl::Status(const BucketReply& reply, std::string_view data)>;

  static absl::StatusOr<std::unique_ptr<Session>> Start(Options options);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // `handle` gets all replies but the last.
  absl::Status Call(const BucketRequest& request, const Handler& handle = nullptr);
  // For what has no last reply unless it fails.
  absl::Status Send(const BucketRequest& request, std::string_view data, const Handler& handle);

  const Environment& settings() const { return options_.settings; }

 private:
  explicit Session(Options options) : options_(std::move(options)) {}

  // Waits a moment for either pipe, and moves what it can. Returns whether the last reply has come.
  absl::StatusOr<bool> Exchange(std::string_view& outgoing, const Handler& handle);
  absl::StatusOr<bool> TakeReplies(const Handler& handle);
  absl::Status ExplainExit();

  const Options options_;
  pid_t child_ = 0;
  Fd requests_;
  Fd replies_;
  std::string incoming_;
  size_t incoming_bytes_ = 0;
};

BucketRequest RequestFor(store::v1::BucketAction action, const std::string& bucket);

}  // namespace muster::buckets
