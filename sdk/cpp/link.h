// For the SDK's own files; it is not installed.
#pragma once

#include <atomic>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/files/direct/limits.h"
#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "muster/v1/job_service.grpc.pb.h"
#include "muster/v1/nodes.grpc.pb.h"
#include "muster/v1/secrets.grpc.pb.h"
#include "sdk/cpp/client.h"

namespace muster {

// The connection, and the rules for trying again.
class Client::Link {
 public:
  Link(const Connection& connection, ClientOptions options)
      : channel(OpenChannel(connection)),
        jobs(channel),
        nodes(channel),
        secrets(channel),
        address_(connection.address),
        options_(std::move(options)) {}

  // One call's time without an answer.
  class Outage {
   public:
    explicit Outage(Link& link, absl::Time deadline = absl::InfiniteFuture())
        : link_(link), deadline_(deadline) {}

    void End() {
      link_.has_answered_ = true;
      start_.reset();
    }

    bool ShouldRetry(const absl::Status& status) {
      const absl::Time now = absl::Now();
      if (!IsTransient(status) || now >= deadline_) return false;
      if (status.message().starts_with(kStoreFailed)) return AwaitsStore(status, now);
      const ClientOptions& options = link_.options_;
      const bool is_known = link_.has_answered_;
      if (!start_ && is_known && options.on_connection_lost) options.on_connection_lost();
      if (!start_) start_ = now;
      if (now - *start_ >= (is_known ? options.reconnect_patience : link_.ConnectPatience())) {
        return false;
      }
      absl::SleepFor(kRetryInterval);
      return true;
    }

   private:
    // Each try may get some bytes as far as the coordinator, so only a calm minute ends this.
    bool AwaitsStore(const absl::Status& status, absl::Time now) {
      if (std::exchange(last_store_failure_, now) < now - absl::Minutes(1)) {
        first_store_failure_ = now;
        if (link_.warn()) link_.warn()(absl::StrCat(status.message(), "; waiting for it"));
      }
      if (now - first_store_failure_ >= link_.options_.reconnect_patience) return false;
      absl::SleepFor(kRetryInterval);
      return true;
    }

    Link& link_;
    absl::Time first_store_failure_;
    absl::Time last_store_failure_ = absl::InfinitePast();
    absl::Time deadline_;
    std::optional<absl::Time> start_;
  };

  template <typename Stub, typename Request, typename Response>
  absl::StatusOr<Response> Call(Stub& stub,
                                grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                             Response*),
                                const Request& request) {
    for (Outage outage(*this);;) {
      grpc::ClientContext context;
      SetTimeout(context, has_answered_ ? kCallTimeout : absl::Seconds(15));
      Response response;
      const absl::Status status = FromGrpc((stub.*method)(&context, request, &response));
      if (outage.ShouldRetry(status)) continue;
      if (!status.ok()) return Explained(status);
      outage.End();
      return response;
    }
  }

  // `open` starts the stream, or takes it up again where `take` has left it; null if it cannot.
  template <typename Response, typename Open, typename Take>
  absl::Status Stream(const Open& open, const Take& take,
                      absl::Time deadline = absl::InfiniteFuture()) {
    for (Outage outage(*this, deadline);;) {
      grpc::ClientContext context;
      SetTimeout(context, deadline - absl::Now());
      const absl::Time opened = absl::Now();
      const auto reader = open(context);
      if (reader == nullptr) return Explained(absl::UnavailableError("its answer was cut short"));
      for (Response response; reader->Read(&response); outage.End()) take(response);
      const absl::Status status = FromGrpc(reader->Finish());
      // A quiet stream brings no message to show that the last outage had ended.
      if (has_answered_ && absl::Now() - opened > kCallTimeout) outage.End();
      if (!outage.ShouldRetry(status)) return Explained(status);
    }
  }

  // All of a stream's messages, merged into one. A retry starts it over.
  template <typename Request, typename Response>
  absl::StatusOr<Response> Gather(std::unique_ptr<grpc::ClientReader<Response>> (
                                      v1::JobService::Stub::*method)(grpc::ClientContext*,
                                                                     const Request&),
                                  const Request& request) {
    Response whole;
    RETURN_IF_ERROR(Stream<Response>(
        [&](grpc::ClientContext& context) {
          whole.Clear();
          return (jobs.*method)(&context, request);
        },
        [&](const Response& part) { whole.MergeFrom(part); }));
    return whole;
  }

  absl::Status Explained(const absl::Status& status) const {
    constexpr std::string_view kCopyAgain = "copy admin.yaml from its state folder again";
    if (absl::IsUnauthenticated(status)) {
      return absl::UnauthenticatedError(
          absl::StrCat("the coordinator at ", address_,
                       " does not know this token, which may have expired or been revoked; ask an "
                       "admin for a new one, or ",
                       kCopyAgain));
    }
    if (!IsTransient(status) || status.message().starts_with(kThrottled) ||
        status.message().starts_with(kStoreFailed))
      return status;
    const bool is_tls = absl::StrContainsIgnoreCase(status.message(), "handshake failed") ||
                        absl::StrContains(status.message(), "Verification Check failed");
    return absl::UnavailableError(absl::StrCat(
        "cannot reach the coordinator at ", address_, "; ",
        is_tls ? absl::StrCat("its certificate does not match the config, so ", kCopyAgain)
               : "check that it is running and that the config's address is right",
        " (", status.message(), ")"));
  }

  const std::function<void(const std::string&)>& warn() const { return options_.warn; }

  const std::shared_ptr<grpc::Channel> channel;
  v1::JobService::Stub jobs;
  v1::NodeService::Stub nodes;
  v1::SecretService::Stub secrets;

 private:
  // Where there are standbys, none may be listening just now.
  absl::Duration ConnectPatience() const {
    const bool waits_out_takeover =
        absl::StrContains(address_, ',') && options_.connect_patience > absl::ZeroDuration();
    return options_.connect_patience + (waits_out_takeover ? kTakeover : absl::ZeroDuration());
  }

  // A marker of the protocol: gRPC lets the coordinator's gate attach no ErrorInfo to a refusal.
  static constexpr std::string_view kThrottled = "over the limit";
  static constexpr absl::Duration kTakeover = absl::Seconds(8);
  static constexpr absl::Duration kCallTimeout = absl::Minutes(1);
  static constexpr absl::Duration kRetryInterval = absl::Milliseconds(100);

  const std::string address_;
  const ClientOptions options_;
  std::atomic<bool> has_answered_ = false;
};

}  // namespace muster
