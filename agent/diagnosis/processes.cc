#include "agent/diagnosis/processes.h"

#include <sys/stat.h>

#include "absl/hash/hash.h"
#include "agent/supervisor/process_tree.h"

namespace muster {
namespace {

// For each folder and each process, so that a look stays cheap.
constexpr int kMostFiles = 2000;

int64_t FieldOf(const std::string& text, std::string_view label) {
  const size_t start = text.find(label);
  return start == std::string::npos ? 0 : std::strtoll(&text[start + label.size()], nullptr, 10);
}

bool HasBlockedThread(pid_t id) {
  return std::ranges::any_of(ListFolder(absl::StrCat("/proc/", id, "/task")), [&](auto& thread) {
    const auto stat = supervisor::ReadStat(id, "task" / thread.filename() / "stat");
    return stat && stat->state == 'D';
  });
}

std::optional<Process> ReadProcess(pid_t id) {
  const std::optional<supervisor::ProcessStat> stat = supervisor::ReadStat(id);
  if (!stat || stat->state == 'Z') return std::nullopt;
  const std::string io = supervisor::ReadProcFile(id, "io");
  return Process{.id = id,
                 .parent = stat->parent,
                 .name = stat->name,
                 .state = stat->state,
                 .is_blocked = HasBlockedThread(id),
                 .start_ticks = stat->start_ticks,
                 .cpu_seconds = static_cast<double>(stat->cpu_ticks) /
                                static_cast<double>(::sysconf(_SC_CLK_TCK)),
                 .moved_bytes = FieldOf(io, "rchar: ") + FieldOf(io, "wchar: "),
                 .stored_bytes = FieldOf(io, "\nwrite_bytes: ")};
}

// From what the kernel remembers, since the server of a dead mount would never answer.
uint64_t FingerprintOfFile(const fs::path& path, int flags) {
  struct statx info = {};
  if (::statx(AT_FDCWD, path.c_str(), flags | AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &info) != 0 ||
      !S_ISREG(info.stx_mode)) {
    return 0;
  }
  return absl::HashOf(info.stx_ino, info.stx_size, info.stx_mtime.tv_sec, info.stx_mtime.tv_nsec);
}

uint64_t FingerprintOfFolder(const fs::path& folder) {
  uint64_t sum = 0;
  std::error_code error;
  fs::recursive_directory_iterator entry(folder, error);
  for (int i = 0; i < kMostFiles && !error && entry != fs::end(entry);
       ++i, entry.increment(error)) {
    sum += FingerprintOfFile(entry->path(), AT_SYMLINK_NOFOLLOW);
  }
  return sum;
}

uint64_t FingerprintOfOpenFiles(pid_t id) {
  uint64_t sum = 0;
  int seen = 0;
  for (const fs::path& link : ListFolder(absl::StrCat("/proc/", id, "/fd"))) {
    if (++seen > kMostFiles) break;
    // The link's own mode tells how the file was opened.
    struct stat info = {};
    if (::lstat(link.c_str(), &info) == 0 && (info.st_mode & S_IWUSR) != 0) {
      sum += FingerprintOfFile(link, 0);
    }
  }
  return sum;
}

}  // namespace

std::vector<Process> ListProcesses(const AttemptFolder& folder) {
  std::vector<Process> processes;
  for (const pid_t id : supervisor::WithRankMark(folder.mark())) {
    if (std::optional<Process> process = ReadProcess(id)) processes.push_back(*std::move(process));
  }
  std::ranges::sort(processes, {}, [](const Process& p) { return std::pair(p.start_ticks, p.id); });
  return processes;
}

uint64_t FingerprintOfWrites(const std::vector<Process>& processes, const AttemptFolder& folder) {
  uint64_t sum = FingerprintOfFolder(folder.output());
  // The user's own folder may be on a mount that has died.
  if (!folder.checkpoints_stay()) sum += FingerprintOfFolder(folder.checkpoints());
  for (const Process& process : processes) {
    sum += process.stored_bytes + FingerprintOfOpenFiles(process.id);
  }
  return sum;
}

}  // namespace muster
