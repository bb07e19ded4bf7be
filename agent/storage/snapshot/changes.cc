#include "agent/storage/snapshot/changes.h"

#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "common/files/file_kinds.h"

namespace muster {
namespace {

// model.pt and last.pt are saves of their own, but an optimizer or a shard is only part of one.
bool NeedsOthers(std::string_view path) {
  const std::string_view name = path.substr(ParentOf(path).size());
  return absl::StrContains(name, "optim") || absl::StrContains(name, "shard");
}

// Between two files of one save.
constexpr absl::Duration kLongestPauseInSave = absl::Minutes(2);
// Files that are written side by side end in any order.
constexpr absl::Duration kSameMoment = absl::Seconds(1);
// A folder with more holds data.
constexpr size_t kMostFilesOfSave = 64;

// Not a member of a series or a rank's shard, nor a best model, which most saves leave alone.
bool IsSavedEachTime(const LocalFile& file) {
  const std::string& path = file.entry.path();
  return IsPartOfSave(file) && SeriesOf(path) == path && NumberedFolderOf(ParentOf(path)).empty() &&
         !absl::StrContains(path.substr(ParentOf(path).size()), "best");
}

absl::Time TimeOf(const v1::FileEntry& entry) {
  return absl::FromUnixNanos(entry.modified_nanos());
}

bool HasRoomFor(const LocalFiles& files, const std::string& path, const v1::FileEntry& entry) {
  for (std::string_view above = ParentOf(path); !above.empty(); above = ParentOf(above)) {
    const auto found = files.find(std::string(above));
    if (found != files.end() && !found->second.entry.folder()) return false;
  }
  const auto next = files.lower_bound(path + "/");
  return entry.folder() || next == files.end() || !IsUnder(next->first, path);
}

}  // namespace

bool Differs(const LocalFile& file, const Tree& stored) {
  const auto found = stored.find(file.entry.path());
  if (found == stored.end()) return true;
  const v1::FileEntry& now = file.entry;
  const v1::FileEntry& then = found->second;
  return now.kind_case() != then.kind_case() || now.digest() != then.digest() ||
         now.link_target() != then.link_target() || now.mode() != then.mode() ||
         (now.has_digest() && now.modified_nanos() != then.modified_nanos());
}

bool IsBeingWritten(const LocalFile& file, const OpenFiles& open) {
  const auto found = open.find(file.stamp.inode);
  return file.entry.has_digest() && found != open.end() && !found->second &&
         !IsLog(file.entry.path());
}

bool IsPartOfSave(const LocalFile& file) {
  const std::string& path = file.entry.path();
  if (!file.entry.has_digest() || IsLog(path) || IsSample(path)) return false;
  return MayBeCheckpoint(path) || !NumberedFolderOf(ParentOf(path)).empty();
}

Paths WholeSaves(const Paths& files, const LocalFiles& scan, const Tree& stored) {
  Paths whole = files;
  Paths numbered;
  std::map<std::string_view, bool> folders;  // And whether the file there needs others.
  for (const std::string& path : files) {
    if (const std::string_view own = NumberedFolderOf(ParentOf(path)); !own.empty()) {
      numbered.emplace(own);
    } else if (MayBeCheckpoint(path)) {
      folders[ParentOf(path)] |= NeedsOthers(path);
    }
  }
  if (numbered.empty() && folders.empty()) return whole;
  for (const auto& [path, file] : scan) {
    if (IsLog(path) || !Differs(file, stored)) continue;
    const auto beside = folders.find(ParentOf(path));
    const auto holds_it = [&](const std::string& folder) {
      return IsUnder(file.entry.path(), folder);
    };
    if (std::ranges::any_of(numbered, holds_it) ||
        (beside != folders.end() && file.entry.has_digest() && MayBeCheckpoint(path) &&
         (beside->second || NeedsOthers(path)))) {
      whole.insert(path);
    }
  }
  return whole;
}

Paths HalfReplaced(const LocalFiles& scan, const Tree& stored, bool is_strict) {
  // Not by Differs, which also holds for a file that was written just before the last snapshot.
  const auto is_replaced = [&](const LocalFile& file) {
    const auto then = stored.find(file.entry.path());
    return then != stored.end() && TimeOf(then->second) != TimeOf(file.entry);
  };
  std::map<std::string_view, std::vector<const LocalFile*>> folders;
  for (const auto& [path, file] : scan) {
    if (!is_replaced(file) || !IsSavedEachTime(file)) continue;
    folders.try_emplace(ParentOf(path));
  }
  if (folders.empty()) return {};
  for (const auto& [path, file] : scan) {
    const auto folder = folders.find(ParentOf(path));
    if (folder != folders.end() && stored.contains(path) && IsSavedEachTime(file)) {
      folder->second.push_back(&file);
    }
  }
  const auto lags = [&](const LocalFile& first, const LocalFile& next) {
    const std::string& path = first.entry.path();
    const std::string& next_path = next.entry.path();
    const absl::Duration pause = TimeOf(stored.at(next_path)) - TimeOf(stored.at(path));
    return pause >= absl::ZeroDuration() && pause <= kLongestPauseInSave &&
           (!is_strict || NeedsOthers(path) || NeedsOthers(next_path)) &&
           (!is_replaced(next) || TimeOf(first.entry) - TimeOf(next.entry) > kSameMoment);
  };
  Paths ahead;
  for (const auto& [folder, files] : folders) {
    if (files.size() > kMostFilesOfSave) continue;
    for (const LocalFile* file : files) {
      if (is_replaced(*file) &&
          std::ranges::any_of(files, [&](const LocalFile* next) { return lags(*file, *next); })) {
        ahead.insert(file->entry.path());
      }
    }
  }
  return ahead;
}

void HoldBack(const Paths& paths, const Tree& stored, LocalFiles& scan) {
  if (paths.empty()) return;
  bool holds_a_save = false;
  for (const std::string& path : paths) {
    const auto found = scan.find(path);
    if (found == scan.end()) continue;
    holds_a_save |= IsPartOfSave(found->second);
    scan.erase(found);
  }
  for (const auto& [path, entry] : stored) {
    if ((holds_a_save || paths.contains(path)) && !scan.contains(path) &&
        HasRoomFor(scan, path, entry)) {
      scan[path].entry = entry;
    }
  }
}

bool HasSave(const LocalFiles& manifest, const Tree& stored) {
  return std::ranges::any_of(manifest, [&](const auto& item) {
    const auto& [path, file] = item;
    return file.entry.has_digest() && MayHoldProgress(path) && Differs(file, stored);
  });
}

}  // namespace muster
