#include "agent/buckets/session.h"

#include <poll.h>

#include <csignal>

#include "absl/strings/cord.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "agent/supervisor/variables.h"
#include "common/os/impersonation.h"
#include "common/os/signals.h"
#include "common/os/steady_clock.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster::buckets {
namespace {

constexpr std::string_view kProgramName = "muster-s3";
constexpr std::string_view kBucketErrorMark = "muster/bucket";
constexpr int kPipeBytes = 1 << 20;
constexpr int kPollMs = 100;
constexpr absl::Duration kTimeToCleanUp = absl::Seconds(5);

bool IsAboutNetwork(std::string_view name) {
  return absl::EndsWithIgnoreCase(name, "_proxy") || name == "SSL_CERT_FILE";
}

}  // namespace

Environment SettingsOf(const v1::JobSpec& spec, const Environment& secrets,
                       const Environment& inherited) {
  Environment given = inherited;
  std::erase_if(given, [](const auto& variable) { return !IsAboutNetwork(variable.first); });
  for (const auto& [name, value] : secrets) given[name] = value;
  // `env` is expanded as for the ranks, but not with the agent's variables.
  supervisor::Plan plan;
  plan.environment = Flattened(given);
  plan.job_environment = Flattened(Environment(spec.env().begin(), spec.env().end()));
  const char* const nothing = nullptr;
  Environment settings = supervisor::VariablesOf(plan, {}, &nothing).values;
  std::erase_if(settings, [](const auto& variable) {
    return !variable.first.starts_with("AWS_") && !IsAboutNetwork(variable.first);
  });
  return settings;
}

absl::Status BucketError(absl::StatusCode code, std::string_view message) {
  absl::Status error(code, message);
  error.SetPayload(kBucketErrorMark, absl::Cord());
  return error;
}

bool IsBucketError(const absl::Status& status) {
  return status.GetPayload(kBucketErrorMark).has_value();
}

absl::Status WithLead(std::string_view lead, const absl::Status& status) {
  if (!IsBucketError(status)) return status;
  return BucketError(status.code(), absl::StrCat(lead, ": ", status.message()));
}

BucketRequest RequestFor(store::v1::BucketAction action, const std::string& bucket) {
  BucketRequest request;
  request.set_action(action);
  request.set_bucket(bucket);
  return request;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Start(Options options) {
  const fs::path program = SiblingProgram(kProgramName);
  if (!MayAccess(program, X_OK)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the job's account cannot run ", Printable(program.native()),
                     ", which talks to buckets; install it there, and open it to all accounts"));
  }
  ASSIGN_OR_RETURN(Pipe requests, MakePipe());
  ASSIGN_OR_RETURN(Pipe replies, MakePipe());
  for (const Fd* own_end : {&requests.write_end, &replies.read_end}) {
    ::fcntl(own_end->get(), F_SETPIPE_SZ, kPipeBytes);
    ::fcntl(own_end->get(), F_SETFL, O_NONBLOCK);
  }
  Environment environment = CurrentEnvironment();
  std::erase_if(environment, [](const auto& variable) {
    return variable.first != "LD_LIBRARY_PATH" && !variable.first.ends_with("SAN_OPTIONS");
  });
  std::unique_ptr<Session> session(new Session(std::move(options)));
  {
    const RevertToSelf agent;
    ASSIGN_OR_RETURN(session->child_,
                     Spawn({.command = {program},
                            .environment = environment,
                            .descriptors = {requests.read_end.get(), replies.write_end.get(), -1},
                            .ids = session->options_.ids}));
  }
  requests.read_end.Close();
  replies.write_end.Close();
  session->requests_ = std::move(requests.write_end);
  session->replies_ = std::move(replies.read_end);
  BucketRequest connect = RequestFor(store::v1::BUCKET_ACTION_CONNECT, "");
  connect.mutable_variables()->insert(session->settings().begin(), session->settings().end());
  connect.set_patience_seconds(static_cast<int>(absl::ToInt64Seconds(session->options_.patience)));
  RETURN_IF_ERROR(session->Call(connect));
  return session;
}

// The program exits when its input closes, once it has deleted the parts of unfinished uploads.
Session::~Session() {
  if (child_ == 0) return;
  requests_.Close();
  incoming_.resize(kPipeBytes);
  const absl::Time deadline = SteadyNow() + kTimeToCleanUp;
  while (SteadyNow() < deadline && ::read(replies_.get(), incoming_.data(), kPipeBytes) != 0) {
    WaitForAny({replies_.get()}, absl::Milliseconds(kPollMs));
  }
  const RevertToSelf agent;
  ::kill(child_, SIGKILL);
  Reap(child_);
}

absl::Status Session::Call(const BucketRequest& request, const Handler& handle) {
  const std::string frame = FrameStart(request, 0);
  for (std::string_view rest = frame;;) {
    ASSIGN_OR_RETURN(const bool has_ended, Exchange(rest, handle));
    if (has_ended) return absl::OkStatus();
  }
}

absl::Status Session::Send(const BucketRequest& request, std::string_view data,
                           const Handler& handle) {
  const std::string start = FrameStart(request, data.size());
  for (std::string_view rest : {std::string_view(start), data}) {
    while (!rest.empty()) RETURN_IF_ERROR(Exchange(rest, handle).status());
  }
  return absl::OkStatus();
}

absl::StatusOr<bool> Session::Exchange(std::string_view& outgoing, const Handler& handle) {
  RETURN_IF_ERROR(options_.check());
  pollfd pipes[] = {{.fd = replies_.get(), .events = POLLIN},
                    {.fd = outgoing.empty() ? -1 : requests_.get(), .events = POLLOUT}};
  ::poll(pipes, std::size(pipes), kPollMs);
  // If the program has gone, its other pipe tells why.
  if (pipes[1].revents != 0) {
    outgoing.remove_prefix(
        std::max<ssize_t>(::write(requests_.get(), outgoing.data(), outgoing.size()), 0));
  }
  if (pipes[0].revents == 0) return false;
  if (incoming_.size() < incoming_bytes_ + kPipeBytes)
    incoming_.resize(incoming_bytes_ + kPipeBytes);
  const ssize_t size = ::read(replies_.get(), incoming_.data() + incoming_bytes_, kPipeBytes);
  if (size == 0) return ExplainExit();
  incoming_bytes_ += std::max<ssize_t>(size, 0);
  return TakeReplies(handle);
}

absl::StatusOr<bool> Session::TakeReplies(const Handler& handle) {
  std::string_view rest(incoming_.data(), incoming_bytes_);
  BucketReply reply;
  while (rest.size() >= sizeof(FrameSizes) && !reply.is_last()) {
    FrameSizes sizes;
    std::memcpy(&sizes, rest.data(), sizeof sizes);
    const bool fits = sizes.message <= kMaxFrameBytes && sizes.data <= kMaxFrameBytes;
    const size_t frame_bytes = sizeof sizes + sizes.message + sizes.data;
    if (fits && rest.size() < frame_bytes) break;
    if (!fits || !reply.ParseFromString(rest.substr(sizeof sizes, sizes.message))) {
      return absl::InternalError("muster-s3 sent a malformed reply");
    }
    if (!reply.trouble().empty()) {
      options_.on_trouble(Printable(reply.trouble()));
    } else if (!reply.is_last() && handle) {
      RETURN_IF_ERROR(handle(reply, rest.substr(sizeof sizes + sizes.message, sizes.data)));
    }
    rest.remove_prefix(frame_bytes);
  }
  if (rest.size() < incoming_bytes_) std::memmove(incoming_.data(), rest.data(), rest.size());
  incoming_bytes_ = rest.size();
  if (reply.error_code() == 0) return reply.is_last();
  // UNAVAILABLE would blame the node.
  const auto code = static_cast<absl::StatusCode>(reply.error_code());
  return BucketError(code == absl::StatusCode::kUnavailable ? absl::StatusCode::kUnknown : code,
                     Printable(reply.error()));
}

absl::Status Session::ExplainExit() {
  if (child_ == 0) return absl::InternalError("muster-s3 has ended");
  const RevertToSelf agent;
  ::kill(child_, SIGKILL);
  const int code = Reap(std::exchange(child_, 0));
  return absl::InternalError(absl::StrCat(
      kProgramName, " ended with code ", code,
      code == 126 || code == 127 ? "; open it and its libraries to the job's account" : ""));
}

}  // namespace muster::buckets
