#include "agent/environment/confinement/private_paths.h"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "agent/supervisor/process_tree.h"
#include "agent/supervisor/protocol.h"
#include "common/os/impersonation.h"
#include "common/os/is_under.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr char kBlobFolderFile[] = "blob-folder";

bool IsStateFolder(const fs::path& folder) {
  const auto has = [&](const char* name) { return MayAccess(folder / name, F_OK); };
  return has("lock") && (has("identity.yaml") || has("admin.yaml") || has("secrets.key"));
}

// Each holds the file `lock` of its state folder open.
std::set<fs::path> FoldersOfRunningDaemons() {
  std::set<fs::path> folders;
  for (const fs::path& process : ListFolder("/proc")) {
    pid_t id = 0;
    if (!absl::SimpleAtoi(process.filename().native(), &id) || id == ::getpid()) continue;
    const std::string program = supervisor::ProgramOf(id);
    if (program != "muster-agent" && program != "muster-coordinator") continue;
    // It is among the first, and a coordinator may have thousands.
    constexpr int kMostDescriptors = 64;
    for (int fd = 0; fd < kMostDescriptors; ++fd) {
      std::error_code ignored;
      const fs::path file = fs::read_symlink(process / "fd" / absl::StrCat(fd), ignored);
      if (file.filename() != "lock") continue;
      folders.insert(file.parent_path());
      break;
    }
  }
  return folders;
}

// Root, or a member of the group `disk`, could read any file there. Empty for all others.
fs::path ReadableDiskOf(const fs::path& folder) {
  struct stat info = {};
  if (::stat(folder.c_str(), &info) != 0) return {};
  std::error_code ignored;
  const fs::path name =
      fs::read_symlink(absl::StrCat("/sys/dev/block/", major(info.st_dev), ":", minor(info.st_dev)),
                       ignored)
          .filename();
  return !name.empty() && MayAccess("/dev" / name, R_OK) ? "/dev" / name : fs::path();
}

}  // namespace

std::vector<std::string> Outermost(const std::set<fs::path>& paths) {
  // A folder comes just before all that is under it.
  std::vector<std::string> outermost;
  for (const fs::path& path : paths) {
    if (outermost.empty() || !IsUnder(path.native(), outermost.back())) outermost.push_back(path);
  }
  return outermost;
}

PrivatePaths::PrivatePaths(fs::path state_folder, std::vector<fs::path> named)
    : state_folder_(std::move(state_folder)),
      named_(std::move(named)),
      blob_folder_(ReadFile(state_folder_ / kBlobFolderFile, 64 * kKiB).value_or("")) {}

std::vector<std::string> PrivatePaths::List() {
  std::set<fs::path> daemons = FoldersOfRunningDaemons();
  std::vector<fs::path> paths = named_;
  for (const fs::path& path : named_) {
    std::error_code ignored;
    daemons.insert(fs::canonical(path, ignored).parent_path());
  }
  {
    const absl::MutexLock lock(mutex_);
    daemons_folders_.merge(daemons);
    std::erase_if(daemons_folders_, std::not_fn(IsStateFolder));
    paths.insert(paths.end(), daemons_folders_.begin(), daemons_folders_.end());
    paths.push_back(blob_folder_);
  }
  paths.push_back(ReadableDiskOf(state_folder_));
  // Any of these may be a link to another disk.
  for (const char* name : {"attempts", "files-v1", "trees-v1", "unsaved"})
    paths.push_back(state_folder_ / name);
  if (const char* home = std::getenv("HOME")) {
    for (const char* name :
         {".config/muster", ".config/muster/config.yaml", ".local/state/muster"}) {
      paths.push_back(fs::path(home) / name);
    }
  }
  std::set<fs::path> real = {state_folder_};
  for (const fs::path& path : paths) {
    std::error_code error;
    if (fs::path found = fs::canonical(path, error); !error) real.insert(std::move(found));
  }
  return Outermost(real);
}

void PrivatePaths::NoteBlobFolder(const fs::path& folder) {
  const RevertToSelf agent;
  const absl::MutexLock lock(mutex_);
  if (std::exchange(blob_folder_, folder) == folder) return;
  WriteToFile(state_folder_ / kBlobFolderFile, folder.native()).IgnoreError();
}

fs::path PrivatePaths::blob_folder() const {
  const absl::MutexLock lock(mutex_);
  return blob_folder_;
}

}  // namespace muster
