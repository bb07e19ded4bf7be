#include "agent/supervisor/confinement/mounts.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "agent/supervisor/process_tree.h"
#include "common/os/is_under.h"

namespace muster::supervisor {
namespace {

bool WriteProcFile(pid_t process, const char* name, const std::string& text) {
  const std::string path = "/proc/" + std::to_string(process) + "/" + name;
  const Fd file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  return file.valid() && ::write(file.get(), text.data(), text.size()) == std::ssize(text);
}

std::string MapOfOne(uint32_t id) { return std::to_string(id) + " " + std::to_string(id) + " 1"; }

// Gives a new namespace each id of this one, as itself.
bool MapAll(pid_t process, const char* name) {
  std::istringstream own(ReadProcFile(::getpid(), name));
  std::ostringstream map;
  for (std::string first, outside, count; own >> first >> outside >> count;) {
    map << first << ' ' << first << ' ' << count << '\n';
  }
  return WriteProcFile(process, name, map.str());
}

// Root goes on using other accounts' files, and only a process that stays outside can map those.
bool EnterUserNamespaceAsRoot() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) return false;
  const Fd wait(ends[0]);
  Fd go(ends[1]);
  const pid_t self = ::getpid();
  const pid_t helper = ::fork();
  if (helper < 0) return false;
  if (char byte = 0; helper == 0) {
    go.Close();
    const bool has_mapped =
        ::read(wait.get(), &byte, 1) == 0 && MapAll(self, "uid_map") && MapAll(self, "gid_map");
    ::_exit(has_mapped ? 0 : 1);
  }
  const bool has_entered = ::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0;
  go.Close();
  int status = 1;
  ::waitpid(helper, &status, 0);
  if (has_entered) errno = EPERM;
  return has_entered && status == 0;
}

bool EnterNamespaces(Confinement::Way way) {
  if (way == Confinement::Way::kMountNamespace) return ::unshare(CLONE_NEWNS) == 0;
  const uid_t uid = ::geteuid();
  const gid_t gid = ::getegid();
  if (uid == 0) return EnterUserNamespaceAsRoot();
  const pid_t self = ::getpid();
  return ::unshare(CLONE_NEWUSER | CLONE_NEWNS) == 0 && WriteProcFile(self, "setgroups", "deny") &&
         WriteProcFile(self, "uid_map", MapOfOne(uid)) &&
         WriteProcFile(self, "gid_map", MapOfOne(gid));
}

bool Bind(const std::string& from, const std::string& to) {
  return ::mount(from.c_str(), to.c_str(), "", MS_BIND | MS_REC, nullptr) == 0;
}

// A user namespace may clear no flag of a mount. These two have the same bits in both calls.
bool MakeReadOnly(const std::string& path) {
  struct statvfs volume = {};
  if (::statvfs(path.c_str(), &volume) != 0) return false;
  const uint64_t flags = (volume.f_flag & (ST_NOSUID | ST_NOEXEC)) | MS_NODEV | MS_RDONLY;
  return ::mount("", path.c_str(), "", MS_REMOUNT | MS_BIND | flags, nullptr) == 0;
}

std::string PathOf(const Fd& place) { return "/proc/self/fd/" + std::to_string(place.get()); }

// Under an empty folder, through which the job's own folders show. A file becomes one that cannot
// be opened.
bool Hide(const std::string& path, const std::vector<std::string>& own) {
  struct stat info = {};
  if (::stat(path.c_str(), &info) != 0) return false;
  if (!S_ISDIR(info.st_mode)) return Bind("/dev/null", path) && MakeReadOnly(path);
  std::vector<std::pair<Fd, std::string>> shown;
  std::map<std::string, std::string> links;
  for (const std::string& each : own) {
    if (!IsUnder(each, path)) continue;
    std::error_code is_no_link;
    const std::string target = std::filesystem::read_symlink(each, is_no_link);
    if (is_no_link) {
      shown.emplace_back(Fd(::open(each.c_str(), O_PATH | O_CLOEXEC)), each);
    } else {
      links[each] = target;
    }
  }
  if (::mount("muster", path.c_str(), "tmpfs", MS_NOSUID | MS_NODEV, "mode=755,size=64k") != 0) {
    return false;
  }
  for (const auto& [source, place] : shown) {
    std::error_code ignored;
    std::filesystem::create_directories(place, ignored);
    if (!Bind(PathOf(source), place)) return false;
  }
  for (const auto& [place, target] : links) {
    if (::symlink(target.c_str(), place.c_str()) != 0) return false;
  }
  return MakeReadOnly(path);
}

// Mounts below it, such as the job's own folders, stay as they are.
bool ProtectFolder(const std::string& folder, const std::vector<std::string>& writable) {
  for (const std::string& path : writable) {
    if (!Bind(path, path) && errno != ENOENT) return false;
  }
  return Bind(folder, folder) && MakeReadOnly(folder);
}

// Root's files show as nobody's in a plain account's namespace, and OpenSSH refuses to include such
// a file, which would break `git clone` on Debian and Fedora. So it gets copies. Best effort.
void CopySshSettings() {
  namespace fs = std::filesystem;
  const fs::path folder = "/etc/ssh/ssh_config.d";
  const fs::path policy = "/etc/crypto-policies/back-ends/openssh.config";
  const fs::path policys_copy = folder / ".policy";
  std::map<fs::path, std::ifstream> files;
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; it != end; it.increment(error)) {
    if (std::error_code ignored; it->is_regular_file(ignored)) files[it->path()].open(it->path());
  }
  if (files.empty() || ::mount("muster", folder.c_str(), "tmpfs", MS_NOSUID, "mode=755") != 0)
    return;
  files[policys_copy].open(policy);
  for (auto& [path, content] : files) {
    if (!content.is_open()) continue;
    std::ofstream(path) << content.rdbuf();
    ::chmod(path.c_str(), 0644);
  }
  Bind(policys_copy, policy);
}

// An earlier step of the job may have moved the link, to write to it under another name.
bool Protect(const Confinement::Link& link, const Fd& source) {
  struct stat info = {};
  if (::lstat(link.path.c_str(), &info) != 0) return false;
  errno = ESTALE;
  return info.st_ino == link.inode &&
         Bind(link.source.empty() ? link.path : PathOf(source), link.path) &&
         MakeReadOnly(link.path);
}

// From linux/nsfs.h and linux/mount.h, which are missing or old where Muster is built.
constexpr unsigned kGetOwner = 0xb701;
constexpr int kOpenTree = 428;
constexpr int kMoveMount = 429;
constexpr int kCloneWholeTree = 1 | 0x8000;
constexpr int kFromDescriptor = 4;

bool IsOwnUserNamespace(const Fd& space) {
  struct stat own = {};
  struct stat other = {};
  return ::stat("/proc/self/ns/user", &own) == 0 && ::fstat(space.get(), &other) == 0 &&
         own.st_ino == other.st_ino;
}

}  // namespace

std::string HideByMounts(const Confinement& confinement) {
  // What the machine mounts later, as autofs does, still arrives.
  if (!EnterNamespaces(confinement.way) || ::mount("", "/", "", MS_REC | MS_SLAVE, nullptr) != 0) {
    return "make a namespace";
  }
  if (confinement.way == Confinement::Way::kUserNamespace && ::geteuid() != 0) CopySshSettings();
  std::vector<Fd> sources;  // They are about to be hidden.
  sources.reserve(confinement.links.size());
  for (const Confinement::Link& link : confinement.links) {
    sources.emplace_back(::open(link.source.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  }
  for (const std::string& path : confinement.hidden) {
    // Another daemon's folder may be going away.
    if (!Hide(path, confinement.own) && errno != ENOENT) return "hide " + path;
  }
  if (!confinement.read_only.empty() &&
      !ProtectFolder(confinement.read_only, confinement.writable)) {
    return "protect " + confinement.read_only;
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    const Confinement::Link& link = confinement.links[i];
    if (Protect(link, sources[i])) continue;
    return "protect the input " + link.path + ", which must stay in its place";
  }
  return "";
}

bool RenewMounts(Confinement confinement, pid_t process) {
  const std::string path = "/proc/" + std::to_string(process) + "/ns/mnt";
  const Fd space(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const Fd owner(::ioctl(space.get(), kGetOwner));
  const Fd parent(::ioctl(owner.get(), kGetOwner));
  const bool has_user_namespace = confinement.way == Confinement::Way::kUserNamespace;
  // In a namespace that the job had made for itself, it could undo the mounts.
  if (!IsOwnUserNamespace(has_user_namespace ? parent : owner) ||
      (has_user_namespace && ::setns(owner.get(), CLONE_NEWUSER) != 0)) {
    return false;
  }
  confinement.way = Confinement::Way::kMountNamespace;
  if (!HideByMounts(confinement).empty()) return false;
  std::map<std::string, Fd> trees;
  for (const std::string& hidden : confinement.hidden) {
    Fd tree(static_cast<int>(::syscall(kOpenTree, AT_FDCWD, hidden.c_str(), kCloneWholeTree)));
    if (!tree.valid() && errno != ENOENT) return false;
    if (tree.valid()) trees[hidden] = std::move(tree);
  }
  // Over the old ones, so that what they hide never shows.
  return ::setns(space.get(), CLONE_NEWNS) == 0 && std::ranges::all_of(trees, [](const auto& each) {
           const auto& [place, tree] = each;
           return ::syscall(kMoveMount, tree.get(), "", AT_FDCWD, place.c_str(), kFromDescriptor) ==
                      0 ||
                  errno == ENOENT;
         });
}

}  // namespace muster::supervisor
