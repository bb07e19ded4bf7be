#include "agent/uplink/requests.h"

#include <sys/socket.h>

#include <thread>

#include "absl/strings/numbers.h"
#include "agent/attempt/recovery.h"
#include "agent/supervisor/protocol.h"
#include "common/os/impersonation.h"
#include "common/os/path_jail.h"
#include "common/os/steady_clock.h"
#include "common/text/units.h"

namespace muster {
namespace {

using supervisor::ExecFrame;
using Stream = grpc::ClientReaderWriter<v1::ServeExecRequest, v1::ServeExecResponse>;

constexpr absl::Duration kPathInterval = absl::Seconds(3);
// A job shows as running a moment before its ranks are.
constexpr absl::Duration kStartTimeout = absl::Seconds(10);

std::string SizeOf(const v1::TerminalSize& size) {
  return absl::StrCat(size.rows(), " ", size.columns());
}

ExecFrame ToFrame(const v1::ExecRequest& request) {
  if (request.has_resize()) return {ExecFrame::kResize, SizeOf(request.resize())};
  if (request.end_of_input()) return {ExecFrame::kEndOfInput};
  if (!request.has_start()) return {ExecFrame::kInput, request.input()};
  const v1::ExecStart& start = request.start();
  return {ExecFrame::kStart, supervisor::EncodeExecStart(
                                 {.rank = start.rank(),
                                  .size = start.has_terminal() ? SizeOf(start.terminal()) : "",
                                  .term = start.term(),
                                  .command = {start.command().begin(), start.command().end()}})};
}

Fd ConnectTo(const AttemptFolder& folder, const Accounts& accounts) {
  const absl::Time deadline = SteadyNow() + kStartTimeout;
  for (;; absl::SleepFor(absl::Milliseconds(20))) {
    // The folder is root's for a moment, but only while it is empty.
    if (std::error_code ignored; fs::exists(fs::symlink_status(folder.exec_socket(), ignored))) {
      // The job may have put a link to another socket there.
      const Impersonation owner(accounts.OwnerOf(folder.root));
      const ScopedJail jail(IsImpersonating() ? nullptr : JailAround(folder.root));
      if (!IsInJail(folder.exec_socket())) return {};
      Fd connection = supervisor::OpenExecSocket(folder.exec_socket(), ::connect);
      if (connection.valid()) {
        const absl::StatusOr<std::string> key = ReadFile(folder.exec_key(), kKiB);
        if (key.ok()) supervisor::WriteExecFrame(connection.get(), {ExecFrame::kKey, *key});
        return connection;
      }
    }
    if (SteadyNow() > deadline) return {};
  }
}

void PassOutput(const Fd& connection, Stream& stream) {
  while (const std::optional<ExecFrame> frame = supervisor::ReadExecFrame(connection.get())) {
    v1::ServeExecRequest message;
    v1::ExecResponse& response = *message.mutable_response();
    if (int code = 0; frame->kind == ExecFrame::kExit && absl::SimpleAtoi(frame->data, &code)) {
      response.set_exit_code(code);
    } else {
      frame->kind == ExecFrame::kErrors ? response.set_errors(frame->data)
                                        : response.set_output(frame->data);
    }
    if (!stream.Write(message)) break;
  }
  stream.WritesDone();
}

void Bridge(const std::shared_ptr<grpc::Channel>& channel, const std::string& id,
            const AttemptFolder& folder, const Accounts& accounts) {
  const Fd connection = ConnectTo(folder, accounts);
  grpc::ClientContext call;
  const std::unique_ptr<Stream> stream = v1::AgentService::NewStub(channel)->ServeExec(&call);
  v1::ServeExecRequest hello;
  hello.set_exec_id(id);
  stream->Write(hello);
  std::thread output([&] { PassOutput(connection, *stream); });
  for (v1::ServeExecResponse message; stream->Read(&message);) {
    supervisor::WriteExecFrame(connection.get(), ToFrame(message.request()));
  }
  ::shutdown(connection.get(), SHUT_RDWR);
  output.join();
  stream->Finish();
}

}  // namespace

void PathChecker::Want(std::set<std::string> paths) {
  const absl::MutexLock lock(mutex_);
  wanted_ = std::move(paths);
  std::erase_if(answers_, [&](const auto& answer) {
    return !answer.second || !wanted_.contains(answer.first);
  });
  was_asked_ = true;
  if (!wanted_.empty() && !std::exchange(is_running_, true)) {
    std::thread(&PathChecker::Run, this).detach();
  }
}

std::map<std::string, bool> PathChecker::Answers() const {
  const absl::MutexLock lock(mutex_);
  return answers_;
}

void PathChecker::Run() {
  for (;;) {
    std::set<std::string> paths;
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(&was_asked_), kPathInterval);
      was_asked_ = false;
      paths = wanted_;
      is_running_ = !paths.empty();
      if (!is_running_) return;
    }
    std::map<std::string, bool> answers;
    for (const std::string& path : paths) answers[path] = ::access(path.c_str(), F_OK) == 0;
    const absl::MutexLock lock(mutex_);
    if (std::exchange(answers_, answers) != answers) changed_.Notify();
  }
}

void ExecBridge::Serve(const v1::SyncResponse& response) {
  std::erase_if(taken_, [&](const std::string& id) { return !response.execs().contains(id); });
  for (const auto& [id, attempt_id] : response.execs()) {
    if (!taken_.insert(id).second) continue;
    std::thread(Bridge, channel_, id, FolderOf(attempt_id, accounts_), std::cref(accounts_))
        .detach();
  }
}

}  // namespace muster
