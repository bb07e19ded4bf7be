#include "coordinator/services/exec_relay.h"

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "grpcpp/alarm.h"

namespace muster {
namespace {

constexpr std::chrono::seconds kAgentPatience(15);
constexpr size_t kMaxStartBytes = 100 * kKiB;

absl::Status NotRunning(std::string_view message) {
  return ApiError(v1::ERROR_REASON_JOB_NOT_RUNNING, message);
}

absl::Status CheckStart(const v1::ExecRequest& request) {
  const auto has_nul = [](const std::string& text) { return text.find('\0') != std::string::npos; };
  const v1::ExecStart& start = request.start();
  if (!request.has_start()) return InvalidRequest("the first message must say what to run");
  if (start.ByteSizeLong() > kMaxStartBytes || std::ranges::any_of(start.command(), has_nul) ||
      has_nul(start.term())) {
    return InvalidRequest("a command may have 100 KiB, without a NUL character");
  }
  return absl::OkStatus();
}

}  // namespace

// One of the two streams. Every call needs the lobby's lock.
template <typename In, typename Out>
class RelayEnd : public grpc::ServerBidiReactor<In, Out> {
 public:
  void Read() {
    if (!closing_) this->StartRead(&received_);
  }

  void Write(Out message) {
    if (closing_) return;
    sending_ = std::move(message);
    is_writing_ = true;
    this->StartWrite(&sending_);
  }

  // After the write that is under way.
  void Close(const absl::Status& why) {
    if (closing_) return;
    closing_ = ToGrpc(why);
    if (!is_writing_) this->Finish(*closing_);
  }

 protected:
  void NoteWritten() {
    is_writing_ = false;
    if (closing_) this->Finish(*closing_);
  }

  In& received() { return received_; }

 private:
  In received_;
  Out sending_;
  bool is_writing_ = false;
  std::optional<grpc::Status> closing_;
};

class ExecRelay::Agent final : public RelayEnd<v1::ServeExecRequest, v1::ServeExecResponse> {
 public:
  Agent(std::shared_ptr<Lobby> lobby, std::string node)
      : lobby_(std::move(lobby)), node_(std::move(node)) {
    Read();
  }

  void Pass(v1::ExecRequest request) {
    v1::ServeExecResponse message;
    *message.mutable_request() = std::move(request);
    Write(std::move(message));
  }

  void LoseCaller() {
    caller_ = nullptr;
    Close(absl::OkStatus());
  }

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnCancel() override { OnReadDone(false); }
  void OnDone() override { delete this; }

  void Meet();
  void Leave(const absl::Status& for_caller);

  const std::shared_ptr<Lobby> lobby_;
  const std::string node_;
  Caller* caller_ = nullptr;
  bool has_met_ = false;
};

class ExecRelay::Caller final : public RelayEnd<v1::ExecRequest, v1::ExecResponse> {
 public:
  Caller(std::shared_ptr<Lobby> lobby, Engine& engine, Credential user)
      : lobby_(std::move(lobby)), engine_(engine), user_(std::move(user)) {
    Read();
  }

  // False unless it waits for this node.
  bool Welcome(Agent& agent, const std::string& node) {
    if (node != *node_) return false;
    StopWaiting();
    agent_ = &agent;
    agent.Pass(received());
    return true;
  }

  void ReadUnlessAtEnd() {
    if (!is_at_end_) Read();
  }

  void Leave(const absl::Status& why) {
    StopWaiting();
    if (agent_ != nullptr) std::exchange(agent_, nullptr)->LoseCaller();
    Close(why);
  }

 private:
  void OnReadDone(bool ok) override {
    const absl::MutexLock lock(lobby_->mutex);
    if (!std::exchange(has_started_, true)) return Start();
    if (agent_ == nullptr) return;
    is_at_end_ = !ok;
    if (is_at_end_) received().set_end_of_input(true);
    if (received().has_start() || std::ssize(received().input()) > kMiB) {
      return Leave(
          InvalidRequest("a call starts one command, and takes input in pieces of up to 1 MiB"));
    }
    agent_->Pass(std::move(received()));
  }

  void OnWriteDone(bool /*ok*/) override {
    const absl::MutexLock lock(lobby_->mutex);
    NoteWritten();
    if (agent_ != nullptr) agent_->Read();
  }

  void OnCancel() override {
    const absl::MutexLock lock(lobby_->mutex);
    has_started_ = true;
    Leave(absl::CancelledError());
  }

  void OnDone() override { delete this; }

  void Start() {
    if (const absl::Status status = CheckStart(received()); !status.ok()) return Close(status);
    lobby_->waiting[id_] = this;
    const auto turn_away = [lobby = lobby_, id = id_](const absl::Status& why) {
      if (why.ok()) return;
      const absl::MutexLock lock(lobby->mutex);
      if (const auto found = lobby->waiting.find(id); found != lobby->waiting.end()) {
        found->second->Leave(why);
      }
    };
    engine_.Post(
        [lobby = lobby_, id = id_, node = node_, user = user_, start = received().start()](
            EngineState& state, absl::Time now) -> absl::Status {
          ASSIGN_OR_RETURN(const JobRecord job, state.FindJob(start.job(), user.name));
          RETURN_IF_ERROR(CheckOwner(user, job, "enter"));
          if (!IsOwner(user, job) && !job.spec().secrets().empty()) {
            return absl::PermissionDeniedError(absl::StrCat("job ", job.id(),
                                                            " holds secrets, so only its owner, ",
                                                            job.owner(), ", may enter it"));
          }
          ASSIGN_OR_RETURN(std::string chosen, state.cluster.execs().Offer(id, job, start.rank()));
          state.store.Audit(
              {now, user.name, "job.exec", job.id(), absl::StrCat("rank ", start.rank())});
          const absl::MutexLock lock(lobby->mutex);
          *node = std::move(chosen);
          return absl::OkStatus();
        },
        turn_away);
    patience_.Set(std::chrono::system_clock::now() + kAgentPatience, [turn_away](bool is_due) {
      if (is_due) turn_away(NotRunning("the rank's node did not answer; see `muster nodes`"));
    });
  }

  void StopWaiting() {
    if (lobby_->waiting.erase(id_) == 0) return;
    engine_.Post([id = id_](EngineState& state, absl::Time /*now*/) {
      state.cluster.execs().Withdraw(id);
      return absl::OkStatus();
    });
  }

  const std::shared_ptr<Lobby> lobby_;
  Engine& engine_;
  const Credential user_;
  const std::string id_ = RandomHex(16);
  const std::shared_ptr<std::string> node_ = std::make_shared<std::string>();
  grpc::Alarm patience_;
  Agent* agent_ = nullptr;
  bool has_started_ = false;
  bool is_at_end_ = false;
};

void ExecRelay::Agent::OnReadDone(bool ok) {
  const absl::MutexLock lock(lobby_->mutex);
  const bool had_met = std::exchange(has_met_, true);
  if (!ok) return Leave(NotRunning("the rank has yet to start, has ended, or has lost its agent"));
  if (!had_met) return Meet();
  if (caller_ == nullptr) return;
  caller_->Write(received().response());
  if (received().response().has_exit_code()) Leave(absl::OkStatus());
}

void ExecRelay::Agent::OnWriteDone(bool /*ok*/) {
  const absl::MutexLock lock(lobby_->mutex);
  NoteWritten();
  if (caller_ != nullptr) caller_->ReadUnlessAtEnd();
}

void ExecRelay::Agent::Meet() {
  const auto found = lobby_->waiting.find(received().exec_id());
  Caller* caller = found != lobby_->waiting.end() ? found->second : nullptr;
  if (caller == nullptr || !caller->Welcome(*this, node_)) {
    return Close(ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND, "nobody waits for this node"));
  }
  caller_ = caller;
  Read();
}

void ExecRelay::Agent::Leave(const absl::Status& for_caller) {
  if (caller_ != nullptr) caller_->Leave(for_caller);
  Close(absl::OkStatus());
}

grpc::ServerBidiReactor<v1::ExecRequest, v1::ExecResponse>* ExecRelay::TakeCaller(Credential user) {
  return new Caller(lobby_, engine_, std::move(user));
}

grpc::ServerBidiReactor<v1::ServeExecRequest, v1::ServeExecResponse>* ExecRelay::TakeAgent(
    std::string node) {
  return new Agent(lobby_, std::move(node));
}

}  // namespace muster
