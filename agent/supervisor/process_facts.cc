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
  constexpr int64_t kForkedWithoutExec = 0x40;
  const std::optional<ProcessStat> stat = ReadStat(process);
  if (!stat) return std::nullopt;
  const auto tick_rate = static_cast<double>(::sysconf(_SC_CLK_TCK));
  timespec now = {};
  ::clock_gettime(CLOCK_BOOTTIME, &now);
  const double uptime = static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
  return ProcessFacts{
      .id = process,
      .name = stat->name,
      .parent = stat->parent,
      .group = stat->group,
      .is_zombie = stat->state == 'Z' && stat->threads <= 1,
      .is_running = stat->state == 'R' || stat->state == 'D',
      .is_fork = (stat->flags & kForkedWithoutExec) != 0,
      .has_had_children = stat->childrens_faults > 0,
      .ignores_quit = (stat->ignored_signals & 1 << (SIGQUIT - 1)) != 0,
      .cpu_seconds = static_cast<double>(stat->cpu_ticks + stat->childrens_cpu_ticks) / tick_rate,
      .age_seconds = uptime - static_cast<double>(stat->start_ticks) / tick_rate};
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
  const std::vector<std::string> words = ReadProcList(process, "cmdline");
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
