#include "agent/storage/snapshot/snapshotter.h"

#include <sys/resource.h>

#include <ctime>

#include "absl/time/clock.h"
#include "agent/attempt/ranks/supervisor_client.h"
#include "agent/hardware/host.h"
#include "common/files/file_kinds.h"
#include "common/os/path_jail.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kLookInterval = absl::Seconds(1);
// A large folder is looked at less often, so that looking takes this share of a core at most.
constexpr int kIdleTimesLook = 100;
// An announcement's number is the upper half of a call's sequence, so a later agent finds the same.
constexpr int kCallBits = 32;
constexpr int kLowestPriority = 19;
constexpr int64_t kLargeSnapshotBytes = 16 * kMiB;

bool AreSame(const v1::Announcement& a, const v1::Announcement& b) {
  return a.node_index() == b.node_index() && a.sequence() == b.sequence();
}

absl::Duration ThreadTime() {
  timespec time = {};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return absl::DurationFromTimespec(time);
}

int64_t ChangedBytes(const LocalFiles& manifest, const Tree& stored) {
  int64_t bytes = 0;
  for (const auto& [path, file] : manifest)
    bytes += Differs(file, stored) ? file.entry.size_bytes() : 0;
  return bytes;
}

bool IsAt(const std::string& path, const std::string& location) {
  return !location.empty() && IsUnder(path, location);
}

// Whether the files that `counts` are still there, and as they were.
bool AreAsBefore(const LocalFiles& before, const LocalFiles& now,
                 const std::function<bool(const std::string&)>& counts) {
  return std::ranges::all_of(before, [&](const auto& item) {
    const auto found = now.find(item.first);
    return !counts(item.first) || (found != now.end() && found->second.stamp == item.second.stamp);
  });
}

}  // namespace

Snapshotter::Snapshotter(const LaunchRecord& launch, const AttemptFolder& folder,
                         const Transfer& transfer, ReadWatch reads, std::function<void()> on_change)
    : assigned_(launch.assignment()),
      folder_(folder),
      is_unflushed_(MayHaveLostWrites(folder, launch.boot_id())),
      on_change_(std::move(on_change)),
      uploader_(launch, folder, transfer),
      reads_(std::move(reads)),
      thread_([this, jail = CurrentJail()] {
        const ScopedJail jailed(jail);
        Run();
      }) {}

Snapshotter::~Snapshotter() {
  {
    const absl::MutexLock lock(mutex_);
    is_closing_ = true;
  }
  thread_.join();
}

void Snapshotter::Announce(int64_t number, v1::Announcement announcement) {
  announcement.set_node_index(assigned_.node_index());
  announcement.set_sequence(number << kCallBits);
  const absl::MutexLock lock(mutex_);
  announced_ = {announcement.location(), absl::Now()};
  if (announcement.sequence() > calls_seen_) call_ = std::move(announcement);
}

void Snapshotter::SetSpoiltSince(std::optional<absl::Time> time) {
  const absl::MutexLock lock(mutex_);
  spoilt_since_ = time;
}

void Snapshotter::NoteOpenFiles() {
  std::optional<OpenFiles> open = ListOpenFiles(folder_.mark());
  const absl::MutexLock lock(mutex_);
  if (open) open_ = *std::move(open);
}

void Snapshotter::Follow(const v1::Assignment& assignment) {
  const absl::MutexLock lock(mutex_);
  wanted_.assign(assignment.wanted_checkpoints().begin(), assignment.wanted_checkpoints().end());
  committed_ = assignment.stored_tree();
  calls_seen_ = assignment.announcements_seen();
  if (call_ && call_->sequence() <= calls_seen_) call_.reset();
  std::erase_if(parts_, [&](const v1::CheckpointPart& part) {
    return std::ranges::none_of(wanted_, std::bind_front(AreSame, part.announcement()));
  });
}

void Snapshotter::End(Ending ending) {
  const absl::MutexLock lock(mutex_);
  ending.open = open_;
  ending.spoilt_since = spoilt_since_;
  ending_ = std::move(ending);
  if (call_ && call_->path().empty()) call_.reset();
}

void Snapshotter::Report(v1::AttemptReport& report) const {
  const absl::MutexLock lock(mutex_);
  report.mutable_checkpoints()->Assign(parts_.begin(), parts_.end());
  if (call_) *report.add_checkpoints()->mutable_announcement() = *call_;
  if (report.resumption() == v1::RESUMPTION_UNSPECIFIED) report.set_resumption(resumption_);
}

const Snapshotter::Last* Snapshotter::last() const {
  const absl::MutexLock lock(mutex_);
  return last_ ? &*last_ : nullptr;
}

bool Snapshotter::is_calling() const {
  const absl::MutexLock lock(mutex_);
  return call_.has_value();
}

const v1::Announcement* Snapshotter::Unserved() const {
  for (const v1::Announcement& wanted : wanted_) {
    if (std::ranges::none_of(parts_, std::bind_front(AreSame, wanted),
                             &v1::CheckpointPart::announcement)) {
      return &wanted;
    }
  }
  return nullptr;
}

bool Snapshotter::HasWork() const {
  return is_closing_ || (ending_ && !last_) || Unserved() != nullptr;
}

void Snapshotter::Run() {
  for (absl::Duration pause = kLookInterval;; on_change_()) {
    std::optional<v1::Announcement> wanted;
    std::optional<Ending> ending;
    {
      const absl::MutexLock lock(mutex_);
      mutex_.AwaitWithTimeout(absl::Condition(this, &Snapshotter::HasWork),
                              last_ ? absl::InfiniteDuration() : pause);
      if (is_closing_) return;
      if (!last_) ending = ending_;
      if (Unserved() != nullptr) wanted = *Unserved();
    }
    if (ending) {
      Last last = TakeLast(*std::move(ending));
      const absl::MutexLock lock(mutex_);
      last_ = std::move(last);
    } else if (wanted) {
      Serve(*wanted);
    } else {
      pause = Look();
    }
  }
}

absl::StatusOr<FolderScanner::Result> Snapshotter::Scan(bool is_last) {
  const auto [committed, announced] = [&] {
    const absl::MutexLock lock(mutex_);
    return std::pair(committed_, announced_.location);
  }();
  uploader_.NoteCommitted(committed);
  ASSIGN_OR_RETURN(FolderScanner::Result scan, uploader_.Scan(announced, is_last));
  const bool has_saved = std::ranges::any_of(scan.files, [&](const auto& item) {
    return IsPartOfSave(item.second) && Differs(item.second, uploader_.stored());
  });
  const v1::Resumption resumption = reads_.Judge(has_saved);
  const absl::MutexLock lock(mutex_);
  resumption_ = resumption;
  return scan;
}

SnapshotPolicy::Verdict Snapshotter::Judge(const LocalFiles& scan) {
  const Tree& stored = uploader_.stored();
  // After the scan: a file that was half written then is either open now, or has changed since.
  if (std::ranges::any_of(scan, [&](const auto& item) { return Differs(item.second, stored); })) {
    NoteOpenFiles();
  }
  const auto [open, spoilt_since, announced] = [&] {
    const absl::MutexLock lock(mutex_);
    return std::tuple(open_, spoilt_since_, announced_.location);
  }();
  SnapshotPolicy::Verdict verdict = policy_.Judge(scan, stored, open, absl::Now());
  if (!spoilt_since) return verdict;
  verdict.held.merge(
      WholeSaves(WrittenSince(*spoilt_since, scan, stored, announced), scan, stored));
  verdict.is_due = false;
  return verdict;
}

absl::Duration Snapshotter::Look() {
  const absl::Duration start = ThreadTime();
  const absl::StatusOr<FolderScanner::Result> scan = Scan();
  const bool is_due = scan.ok() && Judge(scan->files).is_due;
  const absl::MutexLock lock(mutex_);
  if (is_due && !call_ && !ending_) {
    call_.emplace().set_node_index(assigned_.node_index());
    call_->set_sequence(calls_seen_ + 1);
  }
  return std::max(kLookInterval, kIdleTimesLook * (ThreadTime() - start));
}

void Snapshotter::Serve(const v1::Announcement& wanted) {
  v1::CheckpointPart part;
  *part.mutable_announcement() = wanted;
  const absl::Status status = TakePart(wanted, part);
  if (!status.ok()) part.set_error(Printable(status.message()));
  policy_.NoteSnapshot(absl::Now());
  Publish(part);
}

absl::Status Snapshotter::TakePart(const v1::Announcement& wanted, v1::CheckpointPart& part) {
  // The other nodes have gone by a freeze that is no more.
  if (wanted.is_frozen()) return absl::AbortedError("the agent restarted");
  v1::Checkpoint named;
  named.set_path(wanted.path());
  named.set_location(wanted.location());
  const std::string location =
      wanted.path().empty() ? "" : job_folder::LocationOf(named, assigned_.spec());
  if (const Last* ended = last(); ended != nullptr) {
    RETURN_IF_ERROR(CheckAnnounced(wanted, location, ended->files, part));
    if (is_unflushed_) return absl::AbortedError("the machine went down before it was stored");
    LocalFiles none;
    if (ended->tree.empty() && !ended->error.empty()) return absl::AbortedError(ended->error);
    ASSIGN_OR_RETURN(*part.mutable_tree(),
                     ended->tree.empty() ? uploader_.Upload(none) : ended->tree);
    part.set_is_frozen(true);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(FolderScanner::Result scan, Scan());
  RETURN_IF_ERROR(CheckAnnounced(wanted, location, scan.files, part));
  LocalFiles manifest = scan.files;
  absl::Status status = FreezeAndUpload(wanted, location, std::move(scan.files), manifest, part);
  for (const std::string& path : uploader_.Thaw(manifest)) policy_.NoteRestless(path);
  return status;
}

absl::Status Snapshotter::FreezeAndUpload(const v1::Announcement& wanted,
                                          const std::string& location, LocalFiles scan,
                                          LocalFiles& manifest, v1::CheckpointPart& part) {
  const auto is_announced = [&](const std::string& path) { return IsAt(path, location); };
  const bool has_peers = assigned_.node_count() > 1;
  SnapshotPolicy::Verdict verdict = Judge(scan);
  if (wanted.path().empty() && verdict.is_mid_save && (has_peers || !verdict.is_due)) {
    return absl::AbortedError("a save is under way");
  }
  std::erase_if(verdict.held, is_announced);
  HoldBack(verdict.held, uploader_.stored(), manifest);
  const Paths moving = WholeSaves(uploader_.Freeze(manifest), manifest, uploader_.stored());
  if (std::ranges::any_of(moving, is_announced)) {
    return absl::AbortedError("it changed as it was being frozen");
  }
  HoldBack(moving, uploader_.stored(), manifest);
  part.set_is_frozen(true);
  if (has_peers) {
    RETURN_IF_ERROR(AwaitOtherNodes(part));
    ASSIGN_OR_RETURN(const FolderScanner::Result now, Scan());
    const auto is_of_save = [&](const std::string& path) {
      return scan.contains(path) ? IsPartOfSave(scan.at(path)) : IsPartOfSave(now.files.at(path));
    };
    if (location.empty()
            ? !AreAsBefore(scan, now.files, is_of_save) || !AreAsBefore(now.files, scan, is_of_save)
            : !AreAsBefore(scan, now.files, is_announced)) {
      return absl::AbortedError(
          "it was deleted or rewritten before every node had frozen its part");
    }
  }
  absl::StatusOr<std::string> tree;
  if (wanted.path().empty() && ChangedBytes(manifest, uploader_.stored()) > kLargeSnapshotBytes) {
    // Nobody waits for it, so it gives way to the ranks. A thread cannot raise its priority again.
    std::thread([&, jail = CurrentJail()] {
      const ScopedJail jailed(jail);
      ::setpriority(PRIO_PROCESS, 0, kLowestPriority);
      tree = uploader_.Upload(manifest);
    }).join();
  } else {
    tree = uploader_.Upload(manifest);
  }
  ASSIGN_OR_RETURN(*part.mutable_tree(), std::move(tree));
  part.set_has_save(HasSave(manifest, uploader_.stored()));
  return absl::OkStatus();
}

absl::Status Snapshotter::CheckAnnounced(const v1::Announcement& wanted,
                                         const std::string& location, const LocalFiles& scan,
                                         v1::CheckpointPart& part) {
  if (location.empty()) return absl::OkStatus();
  if (std::error_code ignored; location.starts_with('/')) {
    part.set_empty(!fs::exists(location, ignored));
    return absl::OkStatus();
  }
  const absl::Time announced_at = [&] {
    const absl::MutexLock lock(mutex_);
    return wanted.node_index() == assigned_.node_index() ? announced_.time : absl::InfiniteFuture();
  }();
  part.set_empty(true);
  for (const auto& [path, file] : scan) {
    if (!IsAt(path, location) || file.entry.folder() || file.entry.deleted()) continue;
    part.set_empty(false);
    if (absl::FromUnixNanos(file.stamp.modified_nanos) > announced_at && !IsLog(path)) {
      return absl::AbortedError(
          "it was rewritten before it could be stored; give each checkpoint a path of its own");
    }
  }
  if (part.empty() && SeriesOf(location) == series_with_files_) {
    return absl::AbortedError("the node's part of it had been deleted before it could be stored");
  }
  if (!part.empty()) series_with_files_ = SeriesOf(location);
  return absl::OkStatus();
}

absl::Status Snapshotter::AwaitOtherNodes(const v1::CheckpointPart& part) {
  Publish(part);
  const absl::MutexLock lock(mutex_);
  const auto find = [&] {
    mutex_.AssertReaderHeld();
    return std::ranges::find_if(wanted_, std::bind_front(AreSame, part.announcement()));
  };
  const auto is_decided = [&] {
    mutex_.AssertReaderHeld();
    return is_closing_ || find() == wanted_.end() || find()->is_frozen();
  };
  mutex_.Await(absl::Condition(&is_decided));
  return is_closing_ || find() == wanted_.end() ? absl::CancelledError("it was given up")
                                                : absl::OkStatus();
}

void Snapshotter::Publish(const v1::CheckpointPart& part) {
  {
    const absl::MutexLock lock(mutex_);
    std::erase_if(parts_, [&](const v1::CheckpointPart& earlier) {
      return AreSame(earlier.announcement(), part.announcement());
    });
    parts_.push_back(part);
  }
  on_change_();
}

Snapshotter::Last Snapshotter::TakeLast(Ending ending) {
  absl::StatusOr<FolderScanner::Result> scan = Scan(/*is_last=*/true);
  if (!scan.ok()) return {.error = std::string(scan.status().message())};
  Last last = {.error = scan->error, .warnings = scan->warnings, .files = std::move(scan->files)};
  const Announced announced = [&] {
    const absl::MutexLock lock(mutex_);
    return announced_;
  }();
  const bool is_as_announced = std::ranges::none_of(last.files, [&](const auto& item) {
    return IsAt(item.first, announced.location) &&
           absl::FromUnixNanos(item.second.stamp.modified_nanos) > announced.time;
  });
  const std::string warning = SetUnfinishedAside(ending, is_as_announced ? announced.location : "",
                                                 uploader_.stored(), last.files);
  if (ending.spoilt_since && IsInJail(folder_.last_good()))
    TakeLastGood(folder_.last_good(), *ending.spoilt_since, last.files);
  if (!warning.empty()) last.warnings.push_back(warning);
  if (last.files.empty() && uploader_.stored().empty()) return last;
  const absl::StatusOr<std::string> tree = uploader_.Upload(last.files, /*offers_all=*/true);
  if (!tree.ok()) return {.error = std::string(tree.status().message()), .warnings = last.warnings};
  last.tree = *tree;
  last.has_save = HasSave(last.files, uploader_.stored());
  return last;
}

void RefuseSnapshots(const v1::Assignment& assignment, v1::AttemptReport& report) {
  report.clear_checkpoints();
  for (const v1::Announcement& wanted : assignment.wanted_checkpoints()) {
    v1::CheckpointPart& part = *report.add_checkpoints();
    *part.mutable_announcement() = wanted;
    part.set_error("its ranks never started");
  }
}

}  // namespace muster
