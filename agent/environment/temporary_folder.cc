#include "agent/environment/temporary_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/os/path_jail.h"

namespace muster {
namespace {

// A socket's path has 107 bytes, of which Ray takes about 65.
constexpr size_t kLongestTmpdir = 40;

fs::path BaseOf(const Environment& environment) {
  const auto chosen = environment.find("TMPDIR");
  return chosen != environment.end() && chosen->second.starts_with('/') ? chosen->second : "/tmp";
}

// Anyone can make an entry of that name in /tmp.
bool IsPrivate(const fs::path& folder) {
  struct stat info = {};
  return ::lstat(folder.c_str(), &info) == 0 && S_ISDIR(info.st_mode) &&
         info.st_uid == ::geteuid() && (info.st_mode & 077) == 0;
}

bool MakePrivate(const fs::path& folder) {
  ::mkdir(folder.c_str(), 0700);
  return IsPrivate(folder);
}

// Of attempts whose agent never came back, once their folders are gone.
void RemoveDeadLinks(const fs::path& folder) {
  for (const fs::path& path : ListFolder(folder)) {
    struct stat info = {};
    if (::stat(path.c_str(), &info) != 0 && errno == ENOENT) ::unlink(path.c_str());
  }
}

}  // namespace

TemporaryFolder::TemporaryFolder(const fs::path& job_folder, const fs::path& attempt_folder,
                                 const Environment& inherited)
    : in_attempt_(attempt_folder / "tmp"), name_(DigestOf(job_folder.native()).substr(0, 10)) {
  for (const fs::path& base : {BaseOf(inherited), fs::path("/tmp"), fs::path("/var/tmp")}) {
    if (std::ranges::count(places_, PlaceIn(base)) == 0) places_.push_back(PlaceIn(base));
  }
}

fs::path TemporaryFolder::PlaceIn(const fs::path& base) const {
  std::error_code error;
  const fs::path real = fs::canonical(base, error);
  return (error ? base : real) / absl::StrCat("muster-tmp-", ::geteuid()) / name_;
}

std::optional<TemporaryFolder::Made> TemporaryFolder::Make(const Environment& environment) const {
  Remove();
  const fs::path folder = PlaceIn(BaseOf(environment));
  if (std::ranges::count(places_, folder) == 0 || !MakePrivate(folder.parent_path()) ||
      !MakePrivate(folder)) {
    return std::nullopt;
  }
  const fs::path link = PlaceIn("/tmp");
  const bool is_linked = folder.native().size() > kLongestTmpdir &&
                         MakePrivate(link.parent_path()) &&
                         ::symlink(folder.c_str(), link.c_str()) == 0;
  if (is_linked) RemoveDeadLinks(link.parent_path());
  return Made{folder, is_linked ? link : folder};
}

void TemporaryFolder::MoveIntoAttempt(const Made& made) const {
  struct stat usual = {};
  struct stat attempt = {};
  if (::stat(made.folder.c_str(), &usual) != 0 ||
      ::stat(in_attempt_.parent_path().c_str(), &attempt) != 0 || usual.st_dev != attempt.st_dev ||
      !MakePrivate(in_attempt_) || ::rmdir(made.folder.c_str()) != 0) {
    return;
  }
  if (::symlink(in_attempt_.c_str(), made.folder.c_str()) != 0) MakePrivate(made.folder);
  RemoveDeadLinks(made.folder.parent_path());
}

void TemporaryFolder::Touch() const {
  for (const fs::path& place : places_) {
    ::utimensat(AT_FDCWD, place.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
  }
}

void TemporaryFolder::Remove() const {
  for (const fs::path& place : places_) {
    if (!IsPrivate(place.parent_path())) continue;
    const ScopedJail jail(JailAround(place.parent_path()));
    RemoveAll(place);
  }
  // Only a confined job has one, and without a jail its links would be followed.
  if (CurrentJail() != nullptr) RemoveAll(in_attempt_);
}

}  // namespace muster
