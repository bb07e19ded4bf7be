#include "agent/uplink/uplink.h"

#include "absl/log/log.h"
#include "absl/random/random.h"
#include "absl/time/clock.h"
#include "common/config/addresses.h"
#include "common/os/steady_clock.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr absl::Duration kRetryInterval = absl::Milliseconds(200);
// After a refusal, which only an operator or a timeout will change.
constexpr absl::Duration kRefusalInterval = absl::Seconds(1);
// Nothing announces the end of another agent's job, so its locks are looked at this often.
constexpr absl::Duration kLockInterval = absl::Milliseconds(200);
constexpr absl::Duration kFarewellTimeout = absl::Milliseconds(500);

// A name that is taken now may belong to this agent's own predecessor, whose stream is not yet
// known to be dead.
bool IsWorthRetrying(const absl::Status& sync) {
  return !absl::IsFailedPrecondition(sync) && !absl::IsInvalidArgument(sync) &&
         !absl::IsPermissionDenied(sync);
}

}  // namespace

Uplink::Uplink(Connection join, Identity identity, AgentContext& context, Attempts& attempts)
    : join_(std::move(join)),
      identity_(std::move(identity)),
      context_(context),
      attempts_(attempts),
      incarnation_(absl::Uniform<uint64_t>(absl::BitGen())) {}

absl::Status Uplink::Run(bool awaits_name, const std::function<void()>& on_joined) {
  is_replaceable_ = awaits_name;
  bool has_joined = false;
  bool has_complained = false;
  std::string last_refusal;
  const auto on_answer = [&] {
    if (std::exchange(has_complained, false)) LOG(INFO) << "connected to " << join_.address;
    last_refusal.clear();
    if (!std::exchange(has_joined, true)) on_joined();
  };
  for (bool has_just_joined = false;;) {
    absl::Status status = has_joined ? absl::OkStatus() : FindOwnAddress();
    if (status.ok()) status = RunStream(on_answer);
    bool is_refused = !IsWorthRetrying(status);
    if (absl::IsUnauthenticated(status) && !std::exchange(has_just_joined, true)) {
      status = Join();
      if (status.ok()) continue;
      is_refused = !IsTransient(status);
    }
    has_just_joined = false;
    if (is_refused) {
      // In a container, an exit would take the jobs along.
      const bool guards_jobs = ErrorInfoOf(status).reason() == v1::ERROR_REASON_VERSION_SKEW &&
                               !attempts_.Report().attempts().empty();
      if (!guards_jobs && !(awaits_name && absl::IsAlreadyExists(status))) return status;
      LOG_IF(WARNING, std::exchange(last_refusal, status.message()) != status.message())
          << "refused for now; jobs go on, and the agent keeps trying: " << status.message();
      has_complained = true;
      absl::SleepFor(kRefusalInterval);
      continue;
    }
    if (!std::exchange(has_complained, true)) {
      LOG(WARNING) << "no connection to the coordinator at " << join_.address
                   << "; jobs go on, and the agent keeps trying: " << status.message();
    }
    absl::SleepFor(kRetryInterval);
  }
}

void Uplink::AnnounceRestart() {
  is_restarting_ = true;
  context_.changed.Notify();
  const absl::Time deadline = SteadyNow() + kFarewellTimeout;
  while (is_connected_ && SteadyNow() < deadline) absl::SleepFor(absl::Milliseconds(1));
}

absl::Status Uplink::FindOwnAddress() {
  LaunchSite& site = context_.site;
  absl::StatusOr<std::string> address = site.node.address();
  for (const HostPort& coordinator : ParseAddresses(join_.address)) {
    if (address.value_or("").empty()) address = LocalAddressToward(coordinator);
  }
  if (!address.ok()) return absl::UnavailableError(address.status().message());
  site.node.set_address(*address);
  return absl::OkStatus();
}

absl::Status Uplink::Join() const {
  v1::JoinRequest request;
  request.set_name(identity_.name);
  request.set_token(identity_.token);
  request.set_origin(identity_.origin);
  request.set_simulated(context_.hardware.Current()->node.simulated());
  grpc::ClientContext call;
  SetTimeout(call, absl::Seconds(30));
  v1::JoinResponse response;
  absl::Status status =
      FromGrpc(v1::AgentService::NewStub(OpenChannel(join_))->Join(&call, request, &response));
  if (!absl::IsUnauthenticated(status)) return status;
  return absl::UnauthenticatedError(
      "the coordinator does not know the join token; copy join.yaml from its state folder again");
}

absl::Status Uplink::RunStream(const std::function<void()>& on_answer) {
  grpc::ClientContext call;
  const std::unique_ptr<Stream> stream = v1::AgentService::NewStub(context_.channel)->Sync(&call);
  std::atomic<bool> is_over = false;
  std::thread sender([&] { SendReports(*stream, is_over); });
  for (v1::SyncResponse response; stream->Read(&response);) {
    if (response.epoch() < epoch_) continue;
    epoch_ = response.epoch();
    heartbeat_ms_ = absl::ToInt64Milliseconds(FromProto(response.heartbeat_interval()));
    const bool is_first = !is_connected_.exchange(true);
    prefetcher_.Follow(response);
    attempts_.Apply(response, is_first);
    paths_.Want({response.wanted_paths().begin(), response.wanted_paths().end()});
    execs_.Serve(response);
    context_.hardware.SetUndrainMarks(
        {response.undrain_marks().begin(), response.undrain_marks().end()});
    if (!is_first) continue;
    context_.changed.Notify();
    on_answer();
  }
  is_connected_ = false;
  prefetcher_.Follow({});
  is_over = true;
  context_.changed.Notify();
  sender.join();
  return FromGrpc(stream->Finish());
}

void Uplink::SendReports(Stream& stream, const std::atomic<bool>& is_over) {
  std::optional<std::map<std::string, int64_t>> sent_trees;
  for (int64_t sent_version = 0; !is_over; context_.changed.Clear()) {
    v1::SyncRequest report = attempts_.Report();
    // After the attempts, so that a GPU's fault is known no later than the end that it caused.
    const std::shared_ptr<const Hardware> hardware = context_.hardware.Current();
    if (std::exchange(sent_version, hardware->version) != hardware->version) {
      *report.mutable_node() = context_.site.node;
      report.mutable_node()->MergeFrom(hardware->node);
      report.set_incarnation(incarnation_);
      report.set_origin(identity_.origin);
      report.set_replaceable(is_replaceable_);
    }
    report.mutable_telemetry()->insert(hardware->telemetry.begin(), hardware->telemetry.end());
    report.mutable_occupied_devices()->insert(hardware->occupied.begin(), hardware->occupied.end());
    for (const auto& [path, is_there] : paths_.Answers())
      (*report.mutable_paths())[path] = is_there;
    if (auto trees = context_.files.CachedTrees(); trees != sent_trees) {
      report.mutable_cached()->mutable_size_bytes()->insert(trees.begin(), trees.end());
      sent_trees = std::move(trees);
    }
    report.set_is_restarting(is_restarting_);
    if (!stream.Write(report)) return;
    if (report.is_restarting()) {
      stream.WritesDone();  // The coordinator ends the stream once it has taken the report in.
      return;
    }
    const absl::Duration heartbeat = absl::Milliseconds(heartbeat_ms_.load());
    WaitForAny({context_.changed.fd()},
               report.locked_device_ids().empty() ? heartbeat : std::min(heartbeat, kLockInterval));
  }
}

}  // namespace muster
