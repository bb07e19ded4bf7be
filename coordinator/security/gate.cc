#include "coordinator/security/gate.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "coordinator/security/access.h"

namespace muster {
namespace {

constexpr int kSignaturesPerCall = 20;
// A user who has been quiet may make this much of the allowed rate's calls at once.
constexpr std::chrono::seconds kBurst(5);

bool IsLimited(const Credential& caller) {
  return caller.role == Role::kUser || caller.role == Role::kViewer;
}

grpc::Status WrongRole(const Credential& caller) {
  return {grpc::PERMISSION_DENIED,
          absl::StrCat(
              "a token with the role `", Name(caller.role), "` may not make this call; ",
              IsLimited(caller) ? "ask an admin" : "clients use admin.yaml and agents join.yaml")};
}

// An agent waits this out, and so keeps its jobs.
grpc::Status Suspended(const Credential& holder) {
  return {
      holder.role == Role::kJoin ? grpc::UNAVAILABLE : grpc::PERMISSION_DENIED,
      absl::StrCat("this token is suspended since the cluster was restored; with the admin.yaml "
                   "in the coordinator's state folder, run `muster user confirm ",
                   holder.name, "`")};
}

}  // namespace

class Gate::Processor : public grpc::AuthMetadataProcessor {
 public:
  explicit Processor(Gate& gate) : gate_(gate) {}

  bool IsBlocking() const override { return false; }

  // The AuthContext belongs to the connection, not the call, so the caller is not noted there.
  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    return gate_.Admit(metadata);
  }

 private:
  Gate& gate_;
};

// Every call ends with a status, and its context lives at least until that is sent.
class Gate::StreamWatch : public grpc::experimental::Interceptor {
 public:
  StreamWatch(Gate& gate, grpc::ServerContextBase* call) : gate_(gate), call_(call) {}
  ~StreamWatch() override {
    if (is_open_) gate_.Closed(call_);
  }

  void Intercept(grpc::experimental::InterceptorBatchMethods* batch) override {
    using Hook = grpc::experimental::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Hook::POST_RECV_INITIAL_METADATA)) {
      is_open_ = gate_.Opened(call_);
      if (!is_open_) call_->TryCancel();
    } else if (batch->QueryInterceptionHookPoint(Hook::PRE_SEND_STATUS) &&
               std::exchange(is_open_, false)) {
      gate_.Closed(call_);
    }
    batch->Proceed();
  }

 private:
  Gate& gate_;
  grpc::ServerContextBase* const call_;
  bool is_open_ = false;
};

class Gate::Interceptors : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Interceptors(Gate& gate) : gate_(gate) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* info) override {
    if (info->type() == grpc::experimental::ServerRpcInfo::Type::UNARY) return nullptr;
    return new StreamWatch(gate_, info->server_context());
  }

 private:
  Gate& gate_;
};

std::shared_ptr<grpc::AuthMetadataProcessor> Gate::MakeProcessor() {
  return std::make_shared<Processor>(*this);
}

std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface> Gate::MakeInterceptors() {
  return std::make_unique<Interceptors>(*this);
}

grpc::Status Gate::Admit(const CallMetadata& metadata) {
  // First, since a newer leader may have made the token.
  if (!lease_.Check().ok()) return {grpc::UNAVAILABLE, "this coordinator no longer leads"};
  const std::optional<Credential> caller = credentials_.Find(TokenIn(metadata));
  if (!caller) {
    const std::optional<Credential> held = credentials_.FindAny(TokenIn(metadata));
    if (held && held->is_suspended) return Suspended(*held);
    return {grpc::UNAUTHENTICATED, "the token is missing, expired, revoked or another cluster's"};
  }
  if (!MayCall(caller->role, HeaderIn(metadata, ":path"))) return WrongRole(*caller);
  if (!IsLimited(*caller)) return grpc::Status::OK;
  // An upload into an object store makes this call for each file.
  const bool is_cheap = HeaderIn(metadata, ":path") == "/muster.v1.BlobService/SignUpload";
  return Charge(caller->name, is_cheap ? kSignaturesPerCall : 1);
}

// UNAVAILABLE, which every client waits out. gRPC lets no ErrorInfo through from here, so clients
// tell these from an outage by their first words, which must stay.
grpc::Status Gate::Charge(const std::string& user, int per_call) {
  const auto now = std::chrono::steady_clock::now();
  const absl::MutexLock lock(mutex_);
  Load& load = loads_[user];
  if (load.streams >= limits_.open_streams) {
    return {grpc::UNAVAILABLE, absl::StrCat("over the limit: ", user, " has ", load.streams,
                                            " streams open; end a `run`, `wait` or `logs -f`")};
  }
  if (load.paid_until >= now + kBurst) {
    return {grpc::UNAVAILABLE, absl::StrCat("over the limit: ", user, " makes more than ",
                                            limits_.calls_per_second, " calls a second")};
  }
  load.paid_until = std::max(load.paid_until, now) +
                    std::chrono::nanoseconds(1'000'000'000 / limits_.calls_per_second / per_call);
  return grpc::Status::OK;
}

bool Gate::Opened(grpc::ServerContextBase* call) {
  const absl::MutexLock lock(mutex_);
  // Under the lock, so that no revocation falls between this look and the entry.
  Credential caller = credentials_.CallerOf(*call);
  if (caller.role == Role::kNone) return false;
  if (IsLimited(caller)) {
    // Streams that arrive together all pass Charge.
    int& streams = loads_[caller.name].streams;
    if (streams >= limits_.open_streams) return false;
    ++streams;
  }
  next_expiry_ = std::min(next_expiry_, caller.expires);
  streams_[call] = std::move(caller);
  return true;
}

void Gate::Closed(grpc::ServerContextBase* call) {
  const absl::MutexLock lock(mutex_);
  const auto stream = streams_.extract(call);
  if (stream && IsLimited(stream.mapped())) --loads_[stream.mapped().name].streams;
}

void Gate::EndInvalidStreams() {
  const absl::MutexLock lock(mutex_);
  // In a large fleet, a look at every agent's stream takes milliseconds.
  const int64_t revocations = credentials_.revocations();
  if (std::exchange(seen_revocations_, revocations) == revocations && absl::Now() < next_expiry_) {
    return;
  }
  next_expiry_ = absl::InfiniteFuture();
  for (const auto& [call, caller] : streams_) {
    if (!credentials_.IsValid(caller)) call->TryCancel();
    next_expiry_ = std::min(next_expiry_, caller.expires);
  }
}

void Gate::SetLimits(const UserLimits& limits) {
  const absl::MutexLock lock(mutex_);
  limits_ = limits;
}

UserLimits Gate::limits() const {
  const absl::MutexLock lock(mutex_);
  return limits_;
}

}  // namespace muster
