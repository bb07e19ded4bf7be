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

 private:
  std::string_view rest_;
  char terminator_;
  bool ok_ = true;
};

// Writes values as fields that each end with a NUL, or reads them back. One list of a struct's
// members serves both ways.
class Codec {
 public:
  Codec() = default;
  explicit Codec(std::string_view bytes) : input_(std::in_place, bytes, '\0') {}

  Codec& Code(auto&... values) {
    (Field(values), ...);
    return *this;
  }
  bool ok() const { return !input_ || input_->ok(); }
  const std::string& output() const { return output_; }

 private:
  void Field(std::string& text) {
    if (!input_) return output_.append(text).push_back('\0');
    text = input_->Text();
  }
  template <typename Scalar>
    requires std::is_scalar_v<Scalar>
  void Field(Scalar& number) {
    if (!input_)
      return output_.append(std::to_string(static_cast<int64_t>(number))).push_back('\0');
    number = static_cast<Scalar>(input_->Number<int64_t>());
  }
  template <typename Item>
  void Field(std::vector<Item>& items) {
    int64_t count = std::ssize(items);
    Field(count);
    for (int64_t i = 0; i < count && ok(); ++i) Field(input_ ? items.emplace_back() : items[i]);
  }
  template <typename Item>
  void Field(std::optional<Item>& item) {
    bool is_set = item.has_value();
    Field(is_set);
    if (is_set) Field(item ? *item : item.emplace());
  }

  void Field(Plan& plan) {
    Code(plan.grace_ms, plan.lock_count, plan.workdir, plan.command, plan.environment, plan.ranks,
         plan.search_first, plan.secrets, plan.log_limit_kib, plan.exec_socket,
         plan.runtime_command, plan.runtime_environment, plan.log, plan.journal, plan.script,
         plan.job_environment, plan.account, plan.exec_key, plan.confinement, plan.standby);
  }
  void Field(Plan::Rank& rank) {
    Code(rank.number, rank.environment, rank.cpus, rank.cgroups, rank.standby_cgroups);
  }
  void Field(Plan::Standby& standby) { Code(standby.delay_ms, standby.preload); }
  void Field(UnixIds& ids) { Code(ids.uid, ids.gid, ids.groups); }
  void Field(Confinement& c) {
    Code(c.way, c.hidden, c.own, c.read_only, c.writable, c.has_peers, c.links);
  }
  void Field(Confinement::Link& link) { Code(link.path, link.inode, link.source); }
  void Field(ExecStart& start) { Code(start.rank, start.size, start.term, start.command); }

  std::optional<Fields> input_;
  std::string output_;
};

// Descriptors must go with at least a byte. It points into itself.
struct DescriptorMessage {
  char byte = 0;
  iovec data = {&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(kMostPassedFds * sizeof(int))] = {};
  msghdr header = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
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
  journal.stays |= line + '\n' == kStaysLine;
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

std::string EncodePlan(Plan plan) {
  std::string tag(kPlanTag);
  return Codec().Code(tag, plan).output();
}

std::optional<Plan> DecodePlan(std::string_view bytes) {
  std::string tag;
  Plan plan;
  const bool is_whole = Codec(bytes).Code(tag, plan).ok() && tag == kPlanTag;
  const bool runs_nothing = plan.ranks.empty() || (plan.command.empty() && plan.script.empty());
  return is_whole && !runs_nothing ? std::optional(plan) : std::nullopt;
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

std::string EncodeExecStart(ExecStart start) { return Codec().Code(start).output(); }

std::optional<ExecStart> DecodeExecStart(std::string_view bytes) {
  ExecStart start;
  return Codec(bytes).Code(start).ok() ? std::optional(start) : std::nullopt;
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

bool SendDescriptors(int socket, const std::vector<int>& fds) {
  if (std::ssize(fds) > kMostPassedFds) return false;
  const size_t bytes = fds.size() * sizeof(int);
  DescriptorMessage message;
  message.header.msg_controllen = CMSG_SPACE(bytes);
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(bytes);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), fds.data(), bytes);
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL | MSG_DONTWAIT) == 1;
}

std::vector<Fd> ReceiveDescriptors(int socket) {
  DescriptorMessage message;
  if (TEMP_FAILURE_RETRY(::recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC)) != 1) return {};
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_type != SCM_RIGHTS) return {};
  std::vector<int> numbers((rights->cmsg_len - CMSG_LEN(0)) / sizeof(int));
  std::memcpy(numbers.data(), CMSG_DATA(rights), numbers.size() * sizeof(int));
  return {numbers.begin(), numbers.end()};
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
