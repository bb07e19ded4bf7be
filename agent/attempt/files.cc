#include "agent/attempt/files.h"

#include <sys/stat.h>

#include <ranges>

#include "absl/time/clock.h"
#include "common/files/file_kinds.h"
#include "common/files/unpack.h"
#include "common/jobs/command_words.h"
#include "common/jobs/launch.h"
#include "common/os/path_jail.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// File times are coarse, so a job that writes at once could otherwise leave a stamp unchanged.
int64_t JustBefore(absl::Time time) { return absl::ToUnixNanos(time - absl::Seconds(2)); }

void Stamp(const std::string& path, const fs::path& workdir, LaunchRecord& launch) {
  store::v1::StampedFile& stamped = *launch.add_workdir();
  stamped.set_path(path);
  const std::string location = absl::StrCat(workdir.native(), "/", path);
  struct stat info = {};
  std::error_code ignored;
  if (::lstat(location.c_str(), &info) != 0) return;
  if (S_ISLNK(info.st_mode)) stamped.set_content(fs::read_symlink(location, ignored));
  if (!S_ISREG(info.st_mode)) return;
  stamped.set_inode(info.st_ino);
  stamped.set_size_bytes(info.st_size);
  stamped.set_modified_nanos(UnixNanos(info.st_mtim));
  stamped.set_mode(info.st_mode & 0777);
}

// The agent looks at the job's Python and at its shell scripts, and sees none of the job's mounts.
bool IsReadByAgent(const v1::Input& input, const v1::JobSpec& spec) {
  const auto is_inside = [&](std::string_view path) {
    return IsUnder(NormalizedPath(path).value_or("."), input.path());
  };
  return is_inside(spec.python_env()) ||
         std::ranges::any_of(WordsOf(spec.command()), [&](std::string_view word) {
           return (word.ends_with(".sh") || word.ends_with(".bash")) && is_inside(word);
         });
}

absl::Status LinkSharedInput(const v1::Input& input, const fs::path& workdir) {
  const fs::path link = workdir / input.path();
  if (std::error_code error; fs::equivalent(link, input.source(), error)) return absl::OkStatus();
  RETURN_IF_ERROR(MakeFolders(link.parent_path()));
  return MakeLink(input.source(), link) ? absl::OkStatus() : FileError("link the input", link);
}

// Removes the submitted files that an earlier attempt has deleted or replaced.
void MakeWayFor(const Tree& restored, const fs::path& root) {
  for (const auto& [path, entry] : restored) {
    std::error_code ignored;
    const fs::file_status there = fs::symlink_status(root / path, ignored);
    if (!fs::exists(there) || (entry.folder() && fs::is_directory(there))) continue;
    // Nothing is removed through a submitted link.
    const fs::path parent = root / ParentOf(path);
    if (fs::equivalent(parent, root, ignored) ||
        fs::canonical(parent, ignored) == fs::canonical(root, ignored) / ParentOf(path)) {
      RemoveAll(root / path);
    }
  }
}

// Returns what is still to be downloaded.
absl::StatusOr<Tree> MoveIn(const Tree& wanted, const LocalFiles& left_behind,
                            const fs::path& root) {
  Tree rest = wanted;
  if (left_behind.empty()) return rest;
  RETURN_IF_ERROR(MakeFoldersAndLinks(wanted, root));
  std::erase_if(rest, [&](const auto& item) {
    const auto& [path, entry] = item;
    const auto found = left_behind.find(path);
    if (found == left_behind.end() || !entry.has_digest()) return false;
    const LocalFile& file = found->second;
    std::error_code ignored;
    return file.entry.digest() == entry.digest() && file.entry.mode() == entry.mode() &&
           file.stamp.modified_nanos == entry.modified_nanos() &&
           StampOf(file.location) == file.stamp &&
           fs::hard_link_count(file.location, ignored) == 1 &&
           ::rename(file.location.c_str(), (root / path).c_str()) == 0;
  });
  return rest;
}

// A download goes on past a damaged file, so those that are missing after it are the damaged ones.
absl::StatusOr<SnapshotReader::Resumed> Restore(
    const v1::Assignment& assignment, const fs::path& root, const Transfer& transfer,
    const LocalFiles& left_behind, const std::function<absl::Status(const Tree&)>& fill) {
  SnapshotReader reader(assignment.spec(),
                        [&](const std::string& digest) { return transfer.LoadTree(digest); });
  reader.ReadAs(assignment.node_index(), assignment.node_count());
  std::set<std::string> lost;
  for (;;) {
    ASSIGN_OR_RETURN(SnapshotReader::Resumed resumed, reader.Resume(assignment.resume(), lost));
    RETURN_IF_ERROR(fill(resumed.files));
    MakeWayFor(resumed.files, root);
    ASSIGN_OR_RETURN(const Tree lacked, MoveIn(resumed.files, left_behind, root));
    absl::Status status = transfer.Download(lacked, root);
    if (status.ok()) return resumed;
    if (!absl::IsDataLoss(status) && !absl::IsNotFound(status)) return status;
    const size_t known = lost.size();
    for (const auto& [path, entry] : lacked) {
      if (std::error_code ignored; entry.has_digest() && !fs::exists(root / path, ignored)) {
        lost.insert(entry.digest());
      }
    }
    if (lost.size() == known) return status;
    for (const fs::path& top : ListFolder(root)) {
      if (top.filename() != job_folder::kControl) RemoveAll(top);
    }
  }
}

// Folders come last, since what is put in one changes its time, and its mode may forbid that.
void RecordRestored(Tree& restored, const fs::path& root, LaunchRecord& launch) {
  for (auto& [path, entry] : restored | std::views::reverse) {
    const fs::path place = root / path;
    if (entry.has_digest() && entry.modified_nanos() == 0) {
      SetModifiedTime(place, JustBefore(absl::Now()));
    } else if (entry.folder() && entry.modified_nanos() != 0) {
      ::chmod(place.c_str(), entry.mode() & 0777);
      SetModifiedTime(place, entry.modified_nanos());
    }
    // This file system may count less finely.
    if (entry.has_digest() || entry.folder())
      entry.set_modified_nanos(StampOf(place).modified_nanos);
    *launch.add_restored() = entry;
  }
}

}  // namespace

absl::StatusOr<std::vector<std::string>> FillWorkdir(const v1::JobSpec& spec,
                                                     const fs::path& workdir,
                                                     const Transfer& transfer, FileCache& cache,
                                                     absl::Time submitted, FileCache::Links* links,
                                                     const Tree& restored) {
  const std::string& digest = spec.workdir().tree();
  const bool is_in_place = !spec.workdir().path().empty();
  ASSIGN_OR_RETURN(Tree code, digest.empty() ? Tree() : transfer.LoadTree(digest));
  std::erase_if(code, [&](const auto& entry) { return IsInInputs(spec, entry.first); });
  if (!is_in_place) {
    RETURN_IF_ERROR(
        cache.Place(code, workdir, JustBefore(std::min(submitted, absl::Now())), transfer));
    cache.NoteCached(digest, code);
  }
  std::vector<std::string> paths;
  for (const auto& [path, entry] : code) paths.push_back(path);
  for (const v1::Input& input : spec.inputs()) {
    if (input.tree().empty()) {
      RETURN_IF_ERROR(LinkSharedInput(input, workdir));
      continue;
    }
    const bool may_mount =
        !IsReadByAgent(input, spec) && !Collides(restored, job_folder::InWorkdir(input.path()));
    ASSIGN_OR_RETURN(
        std::vector<std::string> made,
        cache.PlaceInput(input, workdir, transfer, is_in_place ? nullptr : links, may_mount));
    std::ranges::move(made, std::back_inserter(paths));
  }
  return paths;
}

absl::StatusOr<FilledFolder> FillJobFolder(const v1::Assignment& assignment,
                                           const AttemptFolder& folder, const Transfer& transfer,
                                           FileCache& cache, const LocalFiles& left_behind,
                                           FileCache::Links* links) {
  const v1::JobSpec& spec = assignment.spec();
  LaunchRecord launch;
  const auto fill = [&](const Tree& restored) -> absl::Status {
    launch.Clear();
    if (links != nullptr) links->clear();
    // In every attempt, what was submitted is older than what the job has written.
    const absl::Time submitted =
        assignment.has_submit_time() ? FromProto(assignment.submit_time()) : absl::Now();
    const fs::path workdir = folder.workdir();
    ASSIGN_OR_RETURN(const std::vector<std::string> paths,
                     FillWorkdir(spec, workdir, transfer, cache, submitted, links, restored));
    for (const std::string& path : paths) Stamp(path, workdir, launch);
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(SnapshotReader::Resumed resumed,
                   Restore(assignment, folder.root, transfer, left_behind, fill));
  for (const fs::path& usual : {folder.output(), folder.scratch(), folder.checkpoints()}) {
    RETURN_IF_ERROR(MakeFolders(usual));
  }
  RecordRestored(resumed.files, folder.root, launch);
  // What was restored may have taken an input's place.
  if (links != nullptr) {
    std::erase_if(*links, [](const auto& link) { return StampOf(link.path).inode != link.inode; });
  }
  return FilledFolder{std::move(launch), resumed.checkpoint, resumed.warnings, resumed.has_damage};
}

void StampAsGiven(const std::vector<std::string>& paths, const fs::path& workdir,
                  LaunchRecord& launch) {
  for (const std::string& path : paths) {
    if (std::error_code ignored; fs::is_regular_file(fs::symlink_status(workdir / path, ignored))) {
      SetModifiedTime(workdir / path, JustBefore(absl::Now()));
    }
    Stamp(path, workdir, launch);
  }
}

void UnlinkInputs(const v1::JobSpec& spec) {
  if (spec.workdir().path().empty()) return;
  for (const v1::Input& input : spec.inputs()) {
    const fs::path link = fs::path(spec.workdir().path()) / input.path();
    std::error_code error;
    if (fs::read_symlink(link, error) == input.source() && !error) RemoveAll(link);
  }
}

}  // namespace muster
