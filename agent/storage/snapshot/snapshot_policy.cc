#include "agent/storage/snapshot/snapshot_policy.h"

#include "common/files/file_kinds.h"
#include "common/files/snapshot.h"

namespace muster {
namespace {

// The files of one save seldom come further apart than this.
constexpr absl::Duration kQuiet = absl::Seconds(3);
// For a folder that is never quiet. With a look every second, a file is stored within 10 s.
constexpr absl::Duration kLongestDelay = absl::Seconds(5);
// For a new folder such as checkpoint-500, if there is no earlier one to compare it with.
constexpr absl::Duration kQuietFolder = absl::Seconds(6);
constexpr absl::Duration kLongestFolderDelay = absl::Minutes(2);
// A file that is open for longer is no checkpoint on its way.
constexpr absl::Duration kLongestSave = absl::Minutes(30);
constexpr absl::Duration kRest = absl::Minutes(1);
constexpr absl::Duration kOpenLogInterval = absl::Minutes(1);

absl::Time ChangeOf(const LocalFile& file) { return absl::FromUnixNanos(file.changed_nanos); }

// Whether a new numbered folder may still be filling, and a resume could not tell. That it can
// where the one before is still there, and has more files.
bool HasUnprovenFolder(const LocalFiles& scan, const Tree& stored, const Paths& held,
                       absl::Time now) {
  const auto is_fresh = [&](const auto& item) {
    const auto& [path, file] = item;
    return file.entry.folder() && !stored.contains(path) && !held.contains(path) &&
           now - ChangeOf(file) < kQuietFolder && NumberedFolderOf(path) == path;
  };
  if (std::ranges::none_of(scan, is_fresh)) return false;
  const std::map<std::string, int> counts = CountNumberedFolders(TreeOf(scan));
  std::map<std::string, int> members;
  std::map<std::string, int> earlier_counts;
  for (const auto& [path, count] : counts) ++members[SeriesOf(path)];
  for (const auto& [path, count] : CountNumberedFolders(stored))
    earlier_counts[SeriesOf(path)] = count;
  return std::ranges::any_of(scan, [&](const auto& item) {
    if (!is_fresh(item)) return false;
    const std::string series = SeriesOf(item.first);
    const auto earlier = earlier_counts.find(series);
    return members[series] == 1 &&
           (earlier == earlier_counts.end() || counts.at(item.first) < earlier->second);
  });
}

}  // namespace

Paths SnapshotPolicy::Unsettled(const LocalFiles& scan, const Tree& stored, const OpenFiles& open,
                                absl::Time now, bool& is_mid_save) {
  std::erase_if(open_since_, [&](const auto& file) { return !open.contains(file.first); });
  std::erase_if(restless_, [&](const std::string& path) {
    return !scan.contains(path) || now - ChangeOf(scan.at(path)) > kRest;
  });
  Paths saves;
  Paths others = restless_;
  for (const auto& [path, file] : scan) {
    if (!IsBeingWritten(file, open) || !Differs(file, stored)) continue;
    const absl::Time since = open_since_.try_emplace(file.stamp.inode, now).first->second;
    (IsPartOfSave(file) && now - since < kLongestSave ? saves : others).insert(path);
  }
  Paths ahead = HalfReplaced(scan, stored, /*is_strict=*/false);
  half_replaced_since_ =
      ahead.empty() ? std::nullopt : std::optional(half_replaced_since_.value_or(now));
  if (now - half_replaced_since_.value_or(now) < kLongestFolderDelay) saves.merge(ahead);
  is_mid_save = !saves.empty();
  others.merge(WholeSaves(saves, scan, stored));
  return others;
}

SnapshotPolicy::Verdict SnapshotPolicy::Judge(const LocalFiles& scan, const Tree& stored,
                                              const OpenFiles& open, absl::Time now) {
  Verdict verdict;
  verdict.held = Unsettled(scan, stored, open, now, verdict.is_mid_save);
  bool has_changes = !verdict.is_mid_save && std::ranges::any_of(stored, [&](const auto& entry) {
    return !scan.contains(entry.first);
  });
  bool has_open_logs = false;
  absl::Time newest = absl::InfinitePast();
  for (const auto& [path, file] : scan) {
    if (verdict.held.contains(path) || !Differs(file, stored)) continue;
    (file.entry.has_digest() && open.contains(file.stamp.inode) ? has_open_logs : has_changes) =
        true;
    if (!IsLog(path)) newest = std::max(newest, ChangeOf(file));
  }
  if (!last_snapshot_) last_snapshot_ = now;
  if (!has_changes) {
    changed_since_.reset();
    verdict.is_due = has_open_logs && now - *last_snapshot_ >= kOpenLogInterval;
    return verdict;
  }
  if (!changed_since_) changed_since_ = now;
  const absl::Duration delay = now - *changed_since_;
  if (delay < kLongestFolderDelay && HasUnprovenFolder(scan, stored, verdict.held, now)) {
    verdict.is_mid_save = true;
    return verdict;
  }
  // Even quiet changes wait a little, so that a job that keeps a log costs few commits.
  verdict.is_due =
      delay >= kLongestDelay || (now - newest >= kQuiet && now - *last_snapshot_ >= kLongestDelay);
  return verdict;
}

void SnapshotPolicy::NoteSnapshot(absl::Time now) {
  changed_since_.reset();
  last_snapshot_ = now;
}

}  // namespace muster
