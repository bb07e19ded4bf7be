#include "agent/supervisor/process_facts.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <iterator>
#include <sstream>
#include <utility>

#include "agent/supervisor/process_tree.h"

namespace muster::supervisor {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> WordsOf(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

int64_t NumberIn(const std::string& word, int base = 10) {
  return std::strtoll(word.c_str(), nullptr, base);
}

fs::path DescriptorsOf(pid_t process) { return "/proc/" + std::to_string(process) + "/fd"; }

}  // namespace

std::optional<ProcessFacts> ReadFacts(pid_t process) {
  // Counted from the one after the name.
  enum { kState, kParent, kGroup, kFlags = 6, kChildFaults = 8, kTicks = 11, kThreads = 17 };
  constexpr size_t kStart = 19;
  constexpr size_t kIgnored = 30;
  constexpr int64_t kForkedWithoutExec = 0x40;
  const std::string stat = ReadProcFile(process, "stat");
  const size_t name_start = stat.find('(') + 1;
  const size_t name_end = stat.rfind(") ");
  if (name_end == std::string::npos) return std::nullopt;
  const std::vector<std::string> fields = WordsOf(stat.substr(name_end + 2));
  if (fields.size() <= kIgnored) return std::nullopt;
  int64_t ticks = 0;
  for (int i = 0; i < 4; ++i) ticks += NumberIn(fields[kTicks + i]);
  const auto tick_rate = static_cast<double>(::sysconf(_SC_CLK_TCK));
  timespec now = {};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  const double uptime = static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
  return ProcessFacts{
      .id = process,
      .name = stat.substr(name_start, name_end - name_start),
      .parent = static_cast<pid_t>(NumberIn(fields[kParent])),
      .group = static_cast<pid_t>(NumberIn(fields[kGroup])),
      .is_zombie = fields[kState] == "Z" && NumberIn(fields[kThreads]) <= 1,
      .is_running = fields[kState] == "R" || fields[kState] == "D",
      .is_fork = (NumberIn(fields[kFlags]) & kForkedWithoutExec) != 0,
      .has_had_children = NumberIn(fields[kChildFaults]) > 0,
      .ignores_quit = (NumberIn(fields[kIgnored]) & 1 << (SIGQUIT - 1)) != 0,
      .cpu_seconds = static_cast<double>(ticks) / tick_rate,
      .age_seconds = uptime - static_cast<double>(NumberIn(fields[kStart])) / tick_rate};
}

std::vector<std::string> ArgumentsOf(pid_t process) {
  std::istringstream text(ReadProcFile(process, "cmdline"));
  std::vector<std::string> arguments;
  for (std::string word; std::getline(text, word, '\0');) arguments.push_back(word);
  return arguments;
}

int64_t BytesMovedBy(pid_t process) {
  // "rchar: 1\nwchar: 2\n..."
  const std::vector<std::string> words = WordsOf(ReadProcFile(process, "io"));
  return words.size() < 4 ? 0 : NumberIn(words[1]) + NumberIn(words[3]);
}

bool HasFramework(pid_t process) {
  constexpr std::string_view kLibraries[] = {"/libtorch", "/jaxlib/", "/libtensorflow"};
  const std::string maps = ReadProcFile(process, "maps");
  return std::ranges::any_of(kLibraries,
                             [&](auto library) { return maps.find(library) != std::string::npos; });
}

std::string ErrorFileOf(pid_t process) {
  std::error_code error;
  const fs::path link = DescriptorsOf(process) / "2";
  return fs::is_regular_file(link, error) ? fs::read_symlink(link, error).native() : "";
}

std::optional<double> SleepOf(pid_t process) {
  const std::vector<std::string> words = ArgumentsOf(process);
  if (words.size() != 2 || fs::path(words[0]).filename() != "sleep") return std::nullopt;
  char* unit = nullptr;
  const double number = std::strtod(words[1].c_str(), &unit);
  return number * (*unit == 'm' ? 60 : *unit == 'h' ? 3600 : *unit == 'd' ? 86400 : 1);
}

Sockets::Use Sockets::UseBy(pid_t process) {
  Use use;
  std::error_code error;
  for (fs::directory_iterator it(DescriptorsOf(process), error), end; it != end;
       it.increment(error)) {
    // By the link's text, since a look at the file itself could hang on a dead mount.
    std::error_code ignored;
    const std::string target = fs::read_symlink(it->path(), ignored);
    if (!target.starts_with("socket:[")) continue;
    if (!std::exchange(is_loaded_, true)) Load();
    const auto inode = static_cast<ino_t>(NumberIn(target.substr(target.find('[') + 1)));
    use.listens |= listening_.contains(inode);
    use.is_connected |= connected_.contains(inode);
    use.has_port |= on_port_.contains(inode);
  }
  return use;
}

void Sockets::Load() {
  enum { kLocal = 1, kRemote, kState, kInode = 9 };
  for (const char* table : {"net/tcp", "net/tcp6"}) {
    std::istringstream lines(ReadProcFile(::getpid(), table));
    for (std::string line; std::getline(lines, line);) {
      const std::vector<std::string> fields = WordsOf(line);
      if (fields.size() <= kInode) continue;
      const auto inode = static_cast<ino_t>(NumberIn(fields[kInode]));
      (fields[kState] == "0A" ? listening_ : connected_).insert(inode);
      for (const std::string& end : {fields[kLocal], fields[kRemote]}) {
        if (port_ != 0 && NumberIn(end.substr(end.find(':') + 1), 16) == port_) {
          on_port_.insert(inode);
        }
      }
    }
  }
}

}  // namespace muster::supervisor
