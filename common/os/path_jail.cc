#include "common/os/path_jail.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <optional>

#include "common/os/is_under.h"

namespace muster {
namespace {

namespace fs = std::filesystem;

thread_local std::shared_ptr<const PathJail> current;

// Resolves all but the last name, at which a job may have put a link.
fs::path WithRealParent(const fs::path& folder) {
  std::error_code ignored;
  return fs::weakly_canonical(folder.parent_path(), ignored) / folder.filename();
}

bool IsOpen(const fs::path& real) {
  const auto holds_it = [&](const fs::path& folder) {
    return IsUnder(real.native(), folder.native());
  };
  return std::ranges::any_of(current->open, holds_it) ||
         std::ranges::none_of(current->closed, holds_it);
}

// Absolute, with no empty, "." or ".." name.
bool IsPlain(std::string_view path) {
  const auto has = [&](std::string_view text) { return path.find(text) != std::string_view::npos; };
  return path.starts_with('/') && !has("//") && !has("/./") && !has("/../") &&
         !path.ends_with("/.") && !path.ends_with("/..");
}

// Where the path leads, if that is open.
std::optional<fs::path> Resolve(const fs::path& path, bool follows_last) {
  std::error_code error;
  const fs::path whole = fs::absolute(path, error);
  const bool is_name = whole.has_filename() && whole.filename() != "." && whole.filename() != "..";
  const fs::path real = follows_last || !is_name
                            ? fs::weakly_canonical(whole, error)
                            : fs::weakly_canonical(whole.parent_path(), error) / whole.filename();
  const auto names_it = [&](const fs::path& folder) {
    std::error_code missing;
    return IsUnder(whole.native(), folder.native()) &&
           IsUnder(real.native(), fs::canonical(folder, missing).native()) && !missing;
  };
  if (!error && (IsOpen(real) || std::ranges::any_of(current->by_name, names_it))) {
    return real.has_filename() ? real : real.parent_path();
  }
  errno = error ? error.value() : EACCES;
  return std::nullopt;
}

Fd OpenWithoutLinks(const fs::path& path, int flags, mode_t mode = 0) {
  // The same on every architecture, and missing from old headers.
  constexpr int kOpenat2 = 437;
  constexpr uint64_t kResolveNoSymlinks = 4;
  flags |= O_CLOEXEC;
  const uint64_t how[] = {static_cast<uint64_t>(flags), (flags & O_CREAT) != 0 ? mode : 0,
                          kResolveNoSymlinks};
  Fd file(static_cast<int>(::syscall(kOpenat2, AT_FDCWD, path.c_str(), how, sizeof how)));
  if (file.valid() || (errno != ENOSYS && errno != EPERM)) return file;
  // Linux before 5.6, or a sandbox, takes a call for each name.
  if (!path.has_relative_path()) return Fd(::open("/", flags));
  const Fd folder = OpenWithoutLinks(path.parent_path(), O_PATH | O_DIRECTORY);
  if (!folder.valid()) return {};
  return Fd(::openat(folder.get(), path.filename().c_str(), flags | O_NOFOLLOW, mode));
}

Fd MakeWithoutLinks(const fs::path& path, mode_t mode) {
  Fd folder = OpenWithoutLinks(path, O_PATH | O_DIRECTORY);
  if (folder.valid() || errno != ENOENT) return folder;
  const Fd parent = MakeWithoutLinks(path.parent_path(), 0777);
  if (!parent.valid()) return {};
  if (::mkdirat(parent.get(), path.filename().c_str(), mode) != 0 && errno != EEXIST) return {};
  return OpenWithoutLinks(path, O_PATH | O_DIRECTORY);
}

void RemoveIn(const Fd& parent, const std::string& name) {
  if (::unlinkat(parent.get(), name.c_str(), 0) == 0) return;
  const Fd folder(
      ::openat(parent.get(), name.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  if (!folder.valid()) return;
  const fs::path held = "/proc/self/fd/" + std::to_string(folder.get());
  std::error_code error;
  if (const fs::path real = fs::read_symlink(held, error);
      std::ranges::any_of(current->closed, [&](const fs::path& closed) {
        return IsUnder(closed.native(), real.native());
      })) {
    return;
  }
  ::chmod(held.c_str(), 0700);
  for (fs::directory_iterator it(held, error), end; it != end; it.increment(error)) {
    RemoveIn(folder, it->path().filename());
  }
  ::unlinkat(parent.get(), name.c_str(), AT_REMOVEDIR);
}

}  // namespace

std::shared_ptr<const PathJail> JailAround(const fs::path& folder) {
  return std::make_shared<PathJail>(
      PathJail{.closed = {"/"}, .open = {WithRealParent(folder)}, .by_name = {"/proc"}});
}

std::shared_ptr<const PathJail> JailWidenedBy(const fs::path& folder) {
  if (!current) return nullptr;
  const auto wider = std::make_shared<PathJail>(*current);
  wider->open.push_back(WithRealParent(folder));
  return wider;
}

ScopedJail::ScopedJail(std::shared_ptr<const PathJail> jail)
    : before_(std::exchange(current, std::move(jail))) {}

ScopedJail::~ScopedJail() { current = std::move(before_); }

const std::shared_ptr<const PathJail>& CurrentJail() { return current; }

bool IsInJail(const fs::path& path) {
  if (!current) return true;
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  return !error && IsOpen(real);
}

FolderEntry EntryAt(const fs::path& path) {
  if (!current) {
    return {Fd(::open(path.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC)),
            path.filename()};
  }
  const std::optional<fs::path> real = Resolve(path, /*follows_last=*/false);
  if (!real) return {};
  return {OpenWithoutLinks(real->parent_path(), O_PATH | O_DIRECTORY), real->filename()};
}

bool MakeLink(const fs::path& target, const fs::path& place) {
  const FolderEntry link = EntryAt(place);
  return link.folder.valid() &&
         ::symlinkat(target.c_str(), link.folder.get(), link.name.c_str()) == 0;
}

Fd OpenInJail(const fs::path& path, int flags, mode_t mode) {
  // The job may have laid a FIFO, which must not hold the thread up.
  if ((flags & O_PATH) == 0) flags |= O_NONBLOCK | O_NOCTTY;
  // Most paths hold no link, and need not be resolved.
  if (IsPlain(path.native()) && IsOpen(path)) {
    Fd file = OpenWithoutLinks(path, flags, mode);
    if (file.valid() || (errno != ELOOP && errno != ENOTDIR)) return file;
  }
  const std::optional<fs::path> real = Resolve(path, (flags & (O_NOFOLLOW | O_EXCL)) == 0);
  return real ? OpenWithoutLinks(*real, flags, mode) : Fd();
}

bool MakeFoldersInJail(const fs::path& path, mode_t mode) {
  const std::optional<fs::path> real = Resolve(path, /*follows_last=*/true);
  return real && MakeWithoutLinks(*real, mode).valid();
}

void RemoveInJail(const fs::path& path) {
  const FolderEntry entry = EntryAt(path);
  if (entry.folder.valid()) RemoveIn(entry.folder, entry.name);
}

}  // namespace muster
