#include "agent/supervisor/protocol.h"

#include <fcntl.h>
#include <sys/un.h>
#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <set>

namespace muster::supervisor {
namespace {

constexpr std::string_view kPlanTag = "muster-plan-6";
constexpr std::string_view kEndedIdle = "ended-idle ";
constexpr uint32_t kMaxFrameBytes = 64 << 20;

// Takes fields off the front of a text. Once one is missing or malformed, ok() stays false.
class Fields {
 public:
  Fields(std::string_view text, char terminator) : rest_(text), terminator_(terminator) {}

  bool ok() const { return ok_; }

  std::string Text() {
    const size_t end = rest_.find(terminator_);
    ok_ = ok_ && end != std::string_view::npos;
    if (!ok_) return "";
    std::string field(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return field;
  }

  template <typename Integer = int>
  Integer Number() {
    const std::string text = Text();
    Integer value = 0;
    ok_ = ok_ && std::from_chars(text.data(), text.data() + text.size(), value).ec == std::errc();
    return value;
  }

  std::vector<std::string> List() {
    std::vector<std::string> items;
    for (int count = Number(); count > 0 && ok_; --count) items.push_back(Text());
    return items;
  }

 private:
  std::string_view rest_;
  char terminator_;
  bool ok_ = true;
};

struct Encoder {
  Encoder& Add(std::string_view field) {
    bytes.append(field).push_back('\0');
    return *this;
  }

  Encoder& Add(int64_t number) { return Add(std::to_string(number)); }

  Encoder& Add(const std::vector<std::string>& items) {
    Add(std::ssize(items));
    for (const std::string& item : items) Add(item);
    return *this;
  }

  std::string bytes;
};

bool ReadExactly(int fd, void* into, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t got =
        TEMP_FAILURE_RETRY(::read(fd, static_cast<char*>(into) + done, size - done));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

void ApplyShutdown(int64_t time, Journal& journal) {
  journal.shut_down = true;
  for (Journal::End& end : journal.ends) {
    if (time - end.time > int64_t{kShutdownSpreadMs} * 1000) continue;
    end.was_signalled = true;
    if (journal.failure == end.exit) journal.failure.reset();
  }
}

void ApplyLine(const std::string& line, int64_t& time, std::set<int>& ended, Journal& journal) {
  if (line + '\n' == kShutDownLine) ApplyShutdown(time, journal);
  journal.flushed |= line + '\n' == kFlushedLine;
  if (line.starts_with(kPidNamespacePrefix)) {
    journal.pid_namespace = line.substr(kPidNamespacePrefix.size());
  }
  journal.started |= line + '\n' == kStartedLine;
  if (line + '\n' == kSignalledLine && !std::exchange(journal.signalled, true)) {
    journal.signalled_time = time;
  }
  journal.delivered |= line + '\n' == kDeliveredLine;
  journal.killed |= line + '\n' == kKilledLine;
  journal.done |= line + '\n' == kDoneLine;
  const std::string terminated = line + ' ';
  Fields words(terminated, ' ');
  const std::string kind = words.Text();
  if (kind == "log-error") journal.log_error = words.Number();
  if (line.starts_with(kEndedIdle)) journal.ended_idle.push_back(line.substr(kEndedIdle.size()));
  if (kind == "at") time = words.Number<int64_t>();
  if (kind != "exit") return;
  const RankExit exit = {words.Number(), words.Number(), words.Number()};
  // A container's runtime exits last, under its first rank's number.
  if (ended.insert(exit.rank).second) {
    journal.ends.push_back({exit, time, journal.signalled, journal.killed});
  }
  if (exit.code == 0) return;
  if (!journal.signalled && !journal.failure) journal.failure = exit;
  if (journal.signalled && journal.signalled_exit_code == 0) {
    journal.signalled_exit_code = exit.code;
  }
}

}  // namespace

std::string EncodePlan(const Plan& plan) {
  Encoder out;
  out.Add(kPlanTag);
  out.Add(plan.grace_ms).Add(plan.lock_count).Add(plan.workdir);
  out.Add(plan.command).Add(plan.environment).Add(std::ssize(plan.ranks));
  for (const Plan::Rank& rank : plan.ranks) {
    out.Add(rank.number).Add(rank.environment).Add(std::ssize(rank.cpus));
    for (const int cpu : rank.cpus) out.Add(cpu);
    out.Add(rank.cgroups);
  }
  out.Add(plan.search_first).Add(plan.secrets).Add(plan.log_limit_kib).Add(plan.exec_socket);
  out.Add(plan.runtime_command).Add(plan.runtime_environment).Add(plan.log).Add(plan.journal);
  out.Add(plan.script).Add(plan.job_environment).Add(plan.account ? 1 : 0);
  if (const std::optional<UnixIds>& ids = plan.account) {
    out.Add(ids->uid).Add(ids->gid).Add(std::ssize(ids->groups));
    for (const gid_t group : ids->groups) out.Add(group);
  }
  out.Add(plan.exec_key).Add(plan.confinement ? 1 : 0);
  if (const std::optional<Confinement>& confinement = plan.confinement) {
    out.Add(static_cast<int>(confinement->way)).Add(confinement->hidden).Add(confinement->own);
    out.Add(confinement->read_only).Add(confinement->writable);
    out.Add(confinement->has_peers ? 1 : 0).Add(std::ssize(confinement->links));
    for (const auto& [path, inode] : confinement->links) out.Add(path).Add(std::to_string(inode));
  }
  return out.bytes;
}

std::optional<Plan> DecodePlan(std::string_view bytes) {
  Fields fields(bytes, '\0');
  if (fields.Text() != kPlanTag) return std::nullopt;
  Plan plan = {fields.Number(), fields.Number(), fields.Text(), fields.List(), fields.List()};
  for (int count = fields.Number(); count > 0 && fields.ok(); --count) {
    plan.ranks.push_back({fields.Number(), fields.List()});
    for (int cpus = fields.Number(); cpus > 0 && fields.ok(); --cpus) {
      plan.ranks.back().cpus.push_back(fields.Number());
    }
    plan.ranks.back().cgroups = fields.List();
  }
  plan.search_first = fields.List();
  plan.secrets = fields.List();
  plan.log_limit_kib = fields.Number();
  plan.exec_socket = fields.Text();
  plan.runtime_command = fields.List();
  plan.runtime_environment = fields.List();
  plan.log = fields.Text();
  plan.journal = fields.Text();
  plan.script = fields.Text();
  plan.job_environment = fields.List();
  if (fields.Number() != 0) {
    plan.account = UnixIds{fields.Number<uid_t>(), fields.Number<gid_t>()};
    for (int count = fields.Number(); count > 0 && fields.ok(); --count) {
      plan.account->groups.push_back(fields.Number<gid_t>());
    }
  }
  plan.exec_key = fields.Text();
  if (fields.Number() != 0) {
    plan.confinement = {static_cast<Confinement::Way>(fields.Number()), fields.List(),
                        fields.List()};
    plan.confinement->read_only = fields.Text();
    plan.confinement->writable = fields.List();
    plan.confinement->has_peers = fields.Number() != 0;
    for (int count = fields.Number(); count > 0 && fields.ok(); --count) {
      plan.confinement->links.push_back({fields.Text(), fields.Number<uint64_t>()});
    }
  }
  const bool runs_nothing = plan.command.empty() && plan.script.empty();
  if (!fields.ok() || runs_nothing || plan.ranks.empty()) return std::nullopt;
  return plan;
}

std::string EncodeExecFrame(const ExecFrame& frame) {
  const auto size = static_cast<uint32_t>(frame.data.size());
  return frame.kind + std::string(reinterpret_cast<const char*>(&size), sizeof size) + frame.data;
}

void WriteExecFrame(int socket, const ExecFrame& frame) {
  const std::string bytes = EncodeExecFrame(frame);
  for (std::string_view rest = bytes; !rest.empty();) {
    const ssize_t sent = TEMP_FAILURE_RETRY(::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL));
    if (sent < 0) return;
    rest.remove_prefix(sent);
  }
}

std::optional<ExecFrame> ReadExecFrame(int fd) {
  ExecFrame frame;
  uint32_t size = 0;
  if (!ReadExactly(fd, &frame.kind, 1) || !ReadExactly(fd, &size, sizeof size) ||
      size > kMaxFrameBytes) {
    return std::nullopt;
  }
  frame.data.resize(size);
  if (!ReadExactly(fd, frame.data.data(), size)) return std::nullopt;
  return frame;
}

std::string EncodeExecStart(const ExecStart& start) {
  return Encoder().Add(start.rank).Add(start.size).Add(start.term).Add(start.command).bytes;
}

std::optional<ExecStart> DecodeExecStart(std::string_view bytes) {
  Fields fields(bytes, '\0');
  ExecStart start = {fields.Number(), fields.Text(), fields.Text(), fields.List()};
  if (!fields.ok()) return std::nullopt;
  return start;
}

Fd OpenExecSocket(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  // An address holds only 108 bytes, so the folder is reached through a descriptor.
  const size_t slash = path.rfind('/');
  if (slash == std::string::npos) return {};
  const Fd folder(::open(path.substr(0, slash).c_str(), O_PATH | O_CLOEXEC));
  sockaddr_un address = {.sun_family = AF_UNIX};
  ("/proc/self/fd/" + std::to_string(folder.get()) + path.substr(slash))
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (attach(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    socket.Close();
  return socket;
}

std::string ExitLine(const RankExit& exit) {
  return "exit " + std::to_string(exit.rank) + " " + std::to_string(exit.code) + " " +
         std::to_string(exit.signal) + "\n";
}

std::string TimeLine(int64_t time) { return "at " + std::to_string(time) + "\n"; }

std::string LogErrorLine(int error) { return "log-error " + std::to_string(error) + "\n"; }

std::string EndedIdleLine(std::string command) {
  std::ranges::replace(command, '\n', ' ');
  return std::string(kEndedIdle) + command + "\n";
}

Journal ParseJournal(std::string_view text) {
  Journal journal;
  Fields lines(text, '\n');
  int64_t time = 0;
  std::set<int> ended;
  for (std::string line = lines.Text(); lines.ok(); line = lines.Text()) {
    ApplyLine(line, time, ended, journal);
  }
  return journal;
}

}  // namespace muster::supervisor
