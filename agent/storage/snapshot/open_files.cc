#include "agent/storage/snapshot/open_files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <functional>

#include "absl/strings/str_cat.h"
#include "agent/supervisor/process_tree.h"
#include "common/files/file_kinds.h"
#include "common/os/files.h"

namespace muster {
namespace {

bool IsUsefulWhileOpen(pid_t id, const fs::path& link) {
  const std::string descriptor = link.filename();
  const std::string info = supervisor::ReadProcFile(id, ("fdinfo/" + descriptor).c_str());
  const int64_t flags = supervisor::NumberAfter(info, "flags:", 8).value_or(0);
  std::error_code ignored;
  const std::string path = fs::read_symlink(link, ignored);
  // Writers of archives read back too.
  const bool is_in_place =
      (flags & O_ACCMODE) == O_RDWR && !MayBeCheckpoint(path) && !path.ends_with(".zip");
  const bool is_appended = (flags & O_APPEND) != 0;
  return is_in_place || is_appended ||
         ((descriptor == "1" || descriptor == "2") && !MayBeCheckpoint(path));
}

bool LooksLikeSave(const fs::path& path, uint64_t size) {
  constexpr uint64_t kLargeBytes = uint64_t{64}
                                   << 20;  // Whatever its name, such as a temporary one.
  if (IsLog(path.native(), /*is_appended=*/true) || IsSample(path.native())) return false;
  const std::string folder = path.parent_path().filename();
  return MayBeCheckpoint(path.native()) || !NumberedFolderOf(folder).empty() ||
         (size >= kLargeBytes && MayHoldProgress(path.native()));
}

// Returns whether any of the processes has a descriptor. A zombie has none, and tells nothing.
bool VisitWrittenFiles(
    const std::string& mark,
    const std::function<void(pid_t id, const fs::path& link, const struct statx& file)>& visit) {
  bool has_any = false;
  for (const pid_t id : supervisor::WithRankMark(mark)) {
    for (const fs::path& link : ListFolder(absl::StrCat("/proc/", id, "/fd"))) {
      has_any = true;
      // The link's own mode tells how the file was opened. A dead mount must not be asked.
      struct stat own = {};
      struct statx file = {};
      if (::lstat(link.c_str(), &own) == 0 && (own.st_mode & S_IWUSR) != 0 &&
          ::statx(AT_FDCWD, link.c_str(), AT_STATX_DONT_SYNC,
                  STATX_TYPE | STATX_INO | STATX_SIZE | STATX_MTIME, &file) == 0 &&
          S_ISREG(file.stx_mode)) {
        visit(id, link, file);
      }
    }
  }
  return has_any;
}

}  // namespace

std::optional<OpenFiles> ListOpenFiles(const std::string& mark) {
  OpenFiles open;
  const auto note = [&](pid_t id, const fs::path& link, const struct statx& file) {
    open[file.stx_ino] |= IsUsefulWhileOpen(id, link);
  };
  return VisitWrittenFiles(mark, note) ? std::optional(std::move(open)) : std::nullopt;
}

OpenSaves ListOpenSaves(const std::string& mark) {
  OpenSaves saves;
  VisitWrittenFiles(mark, [&](pid_t id, const fs::path& link, const struct statx& file) {
    std::error_code ignored;
    if (LooksLikeSave(fs::read_symlink(link, ignored), file.stx_size) &&
        !IsUsefulWhileOpen(id, link)) {
      saves.emplace(file.stx_ino, file.stx_size, file.stx_mtime.tv_sec);
    }
  });
  return saves;
}

}  // namespace muster
