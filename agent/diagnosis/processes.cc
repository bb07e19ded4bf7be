#include "agent/diagnosis/processes.h"

#include <sys/stat.h>

#include "absl/hash/hash.h"

namespace muster {
namespace {

// For each folder and each process, so that a look stays cheap.
constexpr int kMostFiles = 2000;

bool HasBlockedThread(pid_t id) {
  return std::ranges::any_of(ListFolder(absl::StrCat("/proc/", id, "/task")), [&](auto& thread) {
    const auto stat = supervisor::ReadStat(id, "task" / thread.filename() / "stat");
    return stat && stat->state == 'D';
  });
}

std::optional<Process> ReadProcess(pid_t id) {
  const std::optional<supervisor::ProcessStat> stat = supervisor::ReadStat(id);
  if (!stat || stat->state == 'Z') return std::nullopt;
  return Process{
      *stat, id, HasBlockedThread(id), supervisor::BytesMovedBy(id),
      supervisor::NumberAfter(supervisor::ReadProcFile(id, "io"), "\nwrite_bytes:").value_or(0)};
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
