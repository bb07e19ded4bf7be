#include "common/files/snapshot.h"

#include <filesystem>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/files/file_kinds.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace job_folder {

std::string InWorkdir(std::string_view path) {
  return path == "." ? std::string(kWorkdir) : absl::StrCat(kWorkdir, "/", path);
}

std::string CheckpointsOf(const v1::JobSpec& spec) {
  const std::string& own = spec.checkpoint_dir();
  if (own.empty()) return std::string(kCheckpoints);
  if (own.starts_with('/')) return own;
  return spec.workdir().path().empty() ? InWorkdir(own)
                                       : absl::StrCat(spec.workdir().path(), "/", own);
}

std::string LocationOf(const v1::Checkpoint& checkpoint, const v1::JobSpec& spec) {
  if (!checkpoint.location().empty()) return checkpoint.location();
  return checkpoint.path() == "." ? CheckpointsOf(spec)
                                  : absl::StrCat(CheckpointsOf(spec), "/", checkpoint.path());
}

}  // namespace job_folder

namespace {

template <typename Map>
auto ChildrenIn(Map& tree, std::string_view path) {
  // '0' follows '/'.
  return std::ranges::subrange(tree.lower_bound(absl::StrCat(path, "/")),
                               tree.lower_bound(absl::StrCat(path, "0")));
}

// False if another entry is in its way.
bool AddIfFree(Tree& tree, const v1::FileEntry& entry) {
  const auto there = tree.find(entry.path());
  if (there != tree.end()) {
    v1::FileEntry& first = there->second;
    if (entry.folder() && first.folder()) {
      first.set_modified_nanos(std::max(first.modified_nanos(), entry.modified_nanos()));
    }
    return first.kind_case() == entry.kind_case() && first.digest() == entry.digest() &&
           first.link_target() == entry.link_target();
  }
  const bool leads_to_others = entry.folder() && !ChildrenIn(tree, entry.path()).empty();
  if (!leads_to_others && Collides(tree, entry.path())) return false;
  tree.emplace(entry.path(), entry);
  return true;
}

void Replace(Tree& tree, std::string_view path, const Tree& files) {
  EraseUnder(tree, path);
  for (std::string_view above = ParentOf(path); !above.empty(); above = ParentOf(above)) {
    const auto found = tree.find(above);
    if (found != tree.end() && !found->second.folder()) tree.erase(found);
  }
  tree.insert(files.begin(), files.end());
}

std::string Shown(std::string_view location) {
  return Quoted(absl::StripPrefix(location, job_folder::InWorkdir("")));
}

// Whether a link leads to the folder, or a file such as `latest` was written after it.
bool IsVouchedFor(const Tree& files, const std::string& folder) {
  int64_t finished = 0;
  for (const auto& [path, entry] : ChildrenIn(files, folder)) {
    finished = std::max(finished, entry.modified_nanos());
  }
  return std::ranges::any_of(files, [&](const auto& item) {
    const auto& [path, entry] = item;
    if (!NumberedFolderOf(ParentOf(path)).empty()) return false;
    if (entry.has_digest())
      return IsMarker(path) && finished > 0 && entry.modified_nanos() >= finished;
    const auto target =
        (std::filesystem::path(ParentOf(path)) / entry.link_target()).lexically_normal();
    return entry.has_link_target() && IsUnder(target.native(), folder);
  });
}

// The newest folder of a series has fewer saved files than the one before it if it was cut short.
void DropHalfFolders(SnapshotReader::Resumed& resumed) {
  // The longer number is the higher.
  std::map<std::string, std::set<std::pair<size_t, std::string>>> series;
  for (const auto& [path, count] : CountNumberedFolders(resumed.files)) {
    series[SeriesOf(path)].emplace(path.size(), path);
  }
  const auto count_saved = [&](const std::string& folder) {
    return std::ranges::count_if(ChildrenIn(resumed.files, folder), [](const auto& entry) {
      return entry.second.has_digest() && MayBeCheckpoint(entry.first);
    });
  };
  for (const auto& [name, members] : series) {
    // A folder that is named by a mere number may as well be a run's, or a class of samples.
    if (members.size() < 2 || name.ends_with('/')) continue;
    const std::string& newest = members.rbegin()->second;
    const std::string& before = std::next(members.rbegin())->second;
    const bool is_announced = !resumed.checkpoint.empty() && (IsUnder(newest, resumed.checkpoint) ||
                                                              IsUnder(resumed.checkpoint, newest));
    if (is_announced || count_saved(newest) >= count_saved(before) ||
        IsVouchedFor(resumed.files, newest)) {
      continue;
    }
    EraseUnder(resumed.files, newest);
    resumed.warnings.push_back(absl::StrCat(Shown(newest), " has fewer files than ", Shown(before),
                                            ", so it is taken for half a save and left out"));
  }
}

// A checkpoint with a file missing is worse than none.
void ReplaceLost(SnapshotReader::Resumed& resumed, const Tree& earlier,
                 const std::set<std::string>& lost) {
  std::set<std::string> spoilt;
  for (const auto& [path, entry] : resumed.files) {
    if (!lost.contains(entry.digest())) continue;
    const std::string_view numbered = NumberedFolderOf(ParentOf(path));
    spoilt.emplace(numbered.empty() ? path : numbered);
    resumed.has_damage = true;
    resumed.warnings.push_back(absl::StrCat("the stored copy of ", Shown(path),
                                            " is damaged, so the job goes on from an older save"));
  }
  for (const std::string& path : spoilt) {
    EraseUnder(resumed.files, path);
    // The one before may have been deleted since.
    const std::string series = SeriesOf(path);
    for (const auto& [other, entry] : earlier) {
      if (SeriesOf(other) != series || resumed.files.contains(other)) continue;
      const Tree files = Subtree(earlier, other);
      const auto is_lost = [&](const auto& file) { return lost.contains(file.second.digest()); };
      if (std::ranges::none_of(files, is_lost)) Replace(resumed.files, other, files);
    }
  }
}

bool IsDamage(const absl::Status& status) {
  return absl::IsDataLoss(status) || absl::IsNotFound(status);
}

}  // namespace

Tree Subtree(const Tree& tree, std::string_view path) {
  const auto children = ChildrenIn(tree, path);
  Tree part(children.begin(), children.end());
  if (const auto own = tree.find(path); own != tree.end()) part.insert(*own);
  return part;
}

void EraseUnder(Tree& tree, std::string_view path) {
  const auto children = ChildrenIn(tree, path);
  tree.erase(children.begin(), children.end());
  tree.erase(std::string(path));
}

std::map<std::string, int> CountNumberedFolders(const Tree& tree) {
  std::map<std::string, int> counts;
  std::string_view parent;
  std::string_view numbered;
  for (const auto& [path, entry] : tree) {
    const std::string_view folder = entry.folder() ? std::string_view(path) : ParentOf(path);
    if (folder != parent) numbered = NumberedFolderOf(parent = folder);
    if (!numbered.empty()) counts[std::string(numbered)] += entry.has_digest() ? 1 : 0;
  }
  return counts;
}

absl::StatusOr<Tree> SnapshotReader::LoadPart(const std::string& digest) const {
  ASSIGN_OR_RETURN(Tree part, load_(digest));
  if (part.erase(std::string(job_folder::kControl)) > 0) return part;
  // Release 0.1.0 stored only the checkpoint folder.
  const std::string checkpoints = job_folder::CheckpointsOf(spec_);
  return MovedUnder(
      checkpoints.starts_with('/') ? std::string(job_folder::kCheckpoints) : checkpoints, part);
}

// Every node starts an attempt with the same files. So what one node changed beats another's stale
// copy, and what one node deleted is gone. Between two changes, the lower rank's keeps the path.
absl::StatusOr<Tree> SnapshotReader::Load(const std::vector<std::string>& trees,
                                          const std::vector<std::string>& nodes) const {
  Tree merged;
  Tree displaced;
  Tree deleted;
  Tree own;
  std::set<std::string> disputed;
  std::map<std::string, std::pair<v1::FileEntry, size_t>> inherited;
  const bool is_by_node = reader_.second == trees.size();
  for (size_t i = 0; i < trees.size(); ++i) {
    ASSIGN_OR_RETURN(Tree part, LoadPart(trees[i]));
    if (trees.size() == 1 && reader_.second == 0) return part;
    for (const auto& [path, entry] : part) {
      if (entry.deleted()) {
        deleted.emplace(path, entry);
      } else if (entry.inherited()) {
        ++inherited.try_emplace(path, entry, 0).first->second.second;
      } else if (!AddIfFree(merged, entry) && !entry.folder()) {
        const auto first = merged.find(path);
        if (is_by_node && first != merged.end() && !first->second.folder()) {
          disputed.insert(path);
          continue;
        }
        const std::string node = i < nodes.size() ? nodes[i] : absl::StrCat(i);
        displaced.merge(MovedUnder(absl::StrCat(job_folder::kNodes, "/", node), {{path, entry}}));
      }
    }
    if (is_by_node && i == reader_.first) own = std::move(part);
  }
  for (const auto& [path, entry] : displaced) AddIfFree(merged, entry);
  for (const auto& [path, kept] : inherited) {
    if (kept.second == trees.size()) AddIfFree(merged, kept.first);
  }
  for (const auto& [path, entry] : deleted) AddIfFree(merged, entry);
  if (reader_.second == 0) return merged;
  for (auto& [path, entry] : merged) {
    const auto mine = disputed.contains(path) ? own.find(path) : own.end();
    const bool is_mine = mine != own.end() && !mine->second.inherited() && !mine->second.folder();
    if (is_mine) entry = mine->second;
    entry.set_inherited(!is_mine);
  }
  return merged;
}

absl::StatusOr<Tree> SnapshotReader::Load(const v1::Checkpoint& checkpoint) const {
  ASSIGN_OR_RETURN(const Tree all, Load({checkpoint.trees().begin(), checkpoint.trees().end()}));
  return Subtree(all, job_folder::LocationOf(checkpoint, spec_));
}

absl::StatusOr<SnapshotReader::Resumed> SnapshotReader::Resume(
    const v1::SavedCheckpoints& saved, const std::set<std::string>& lost) const {
  const auto load_earlier = [&] {
    return Load({saved.earlier_trees().begin(), saved.earlier_trees().end()});
  };
  Resumed resumed;
  absl::StatusOr<Tree> files = Load({saved.folder_trees().begin(), saved.folder_trees().end()},
                                    {saved.folder_nodes().begin(), saved.folder_nodes().end()});
  if (IsDamage(files.status()) && !saved.earlier_trees().empty()) {
    resumed.warnings.emplace_back(
        "the newest snapshot is damaged, so the job takes the one before");
    files = load_earlier();
  }
  ASSIGN_OR_RETURN(resumed.files, std::move(files));
  EraseUnder(resumed.files, job_folder::kUnfinished);
  if (spec_.fresh_workdir() || !spec_.workdir().path().empty()) {
    const Tree kept = Subtree(resumed.files, job_folder::CheckpointsOf(spec_));
    EraseUnder(resumed.files, job_folder::kWorkdir);
    resumed.files.insert(kept.begin(), kept.end());
  }
  for (const v1::Checkpoint& checkpoint : saved.committed() | std::views::reverse) {
    const std::string location = job_folder::LocationOf(checkpoint, spec_);
    const bool is_stored = !location.starts_with('/');
    const absl::StatusOr<Tree> own = is_stored ? Load(checkpoint) : Tree();
    if (!own.ok() && !IsDamage(own.status())) return own.status();
    const auto is_lost = [&](const auto& file) { return lost.contains(file.second.digest()); };
    if (!own.ok() || std::ranges::any_of(*own, is_lost)) {
      const std::string file = own.ok() ? std::ranges::find_if(*own, is_lost)->first : location;
      resumed.warnings.push_back(absl::StrCat("the stored copy of ", Shown(file),
                                              " is damaged, so the job does not resume from ",
                                              Shown(location)));
      resumed.has_damage = true;
      EraseUnder(resumed.files, location);
      continue;
    }
    if (is_stored && location != resumed.checkpoint) Replace(resumed.files, location, *own);
    if (resumed.checkpoint.empty()) resumed.checkpoint = location;
    // A snapshot has whichever older ones the script still keeps, but release 0.1.0 took none.
    if (!checkpoint.location().empty()) break;
  }
  if (!lost.empty()) ReplaceLost(resumed, load_earlier().value_or(Tree()), lost);
  DropHalfFolders(resumed);
  return resumed;
}

}  // namespace muster
