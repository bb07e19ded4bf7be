// The life of an attempt on a node. runner.cc runs these steps in this order, on one thread:
//
//   Admit, LockDevices, ..., Launch --+--> MonitorRanks, ..., AwaitDismissal --+--> ScrubOwnFiles,
//     |                       Adopt --+                                        |    DisposeOfFolder
//     +-- if one fails --> Abandon --------------------------------------------+
//
// Between the first step and the last, the thread and those that it starts impersonate the job's
// account, or are jailed to what the job may see. The agent may exit at any moment, and loses no
// work by that: each group below says what its successor does.
#pragma once

#include <map>

#include "agent/attempt/files.h"
#include "agent/attempt/launch/host_resources.h"
#include "agent/attempt/ranks/rank_monitor.h"
#include "agent/attempt/state.h"
#include "common/os/path_jail.h"

namespace muster::steps {

// ---- Before the ranks start: the phases PREPARING and PREPARED.
//
// On failure: no later step of this group runs, the Startup and its locks go, and Abandon reports.
//   UNAVAILABLE blames the node, and any other code the job.
// On a stop: the step that waits, or else AwaitGang, fails; a command that it runs is killed.
// On a restart: nothing is resumed. The next agent kills such a command and clears all but the log
//   (recovery.h), and the attempt starts afresh if it is still assigned.

// Waits until the job's earlier attempts have left its folder, and refuses a full disk. Leaves the
// job's account and its sandbox. Runs with the agent's own rights.
absl::Status Admit(AttemptState& attempt);

// These three follow from Admit, or from the folder of an adopted attempt: whom to impersonate,
// what the memory and disk guards watch, and where the thread may go.
std::optional<UnixIds> OwnerOf(const AttemptState& attempt);
void RegisterUsage(AttemptState& attempt, const std::optional<UnixIds>& ids);
std::shared_ptr<const PathJail> JailOf(const AttemptState& attempt);

struct Startup {
  const v1::JobSpec& spec() const { return assignment.spec(); }
  // Reports what takes the time: "running its setup".
  void Announce(std::string_view activity);
  // Waits a moment, or for `fd`. Fails once the attempt is to be stopped.
  absl::Status Pause(int fd = -1);
  // Where to note hard links into the cache; null if the job could write to one.
  FileCache::Links* LinksOrNull();

  AttemptState& attempt;
  v1::Assignment assignment;
  HostResources held;
  LaunchSite site;
  LaunchInputs inputs;
  std::map<std::string, std::string> after_trees;  // As in GetSuppliesResponse.
  std::unique_ptr<BlobCache::Hold> bucket_content;
  FilledFolder filled;
  std::string image_id;  // For a tag that moves.
  std::optional<v1::Python> python;
};

// Leaves the GPUs, and on rank 0's node a rendezvous port, locked against the machine's other jobs.
absl::Status LockDevices(Startup& start);

// Makes the job's folder, home and TMPDIR. Leaves `site`, whose GPUs were all in service.
absl::Status PrepareSite(Startup& start);

// Needs `site`. Fails, before anything takes time, if a path or a program that the job needs is
// missing, hidden or closed to its account. Leaves the mounts for a runtime that runs as root.
absl::Status CheckPaths(Startup& start);

// Leaves the job's secrets, which are masked from here on, and `after_trees`. It waits for a
// coordinator that is away, as the next step does.
absl::Status FetchSupplies(Startup& start);

// Needs the secrets. Checks that `outputs_to` can be written, and brings the inputs in buckets into
// the cache. In `assignment` they then look like the others, until AwaitGang replaces that.
absl::Status OpenBuckets(Startup& start);

// Leaves the folder as the job's last attempt left it, with the code, the inputs and the files of
// the jobs in `after`; and in `filled`, a record of all that is not this attempt's work.
absl::Status RestoreFolder(Startup& start);

// Pulls an image whose tag may have moved. If that fails, the node's copy runs, with a warning.
absl::Status RefreshImage(Startup& start);

// Needs the folder and the image. Runs `setup`, unless its result is cached, and leaves a lock on
// that result for the ranks to hold. A script that fails leaves nothing in the cache.
absl::Status RunSetup(Startup& start);

// Needs the setup, which may make the Python. Checks that it is there, lists its packages if the
// coordinator asks, and installs the hook.
absl::Status PreparePython(Startup& start);

// Makes room on the disk, lets go of the earlier attempts' files, and reports PREPARED unless the
// ranks may start at once. Leaves the assignment that says to start.
absl::Status AwaitGang(Startup& start);

// Checks the GPUs and the launch mode once more, makes the cgroups, writes the launch record, and
// only then starts the supervisor, which inherits the locks. Once the supervisor's journal exists,
// a later agent adopts the attempt.
absl::StatusOr<SupervisorClient> Launch(Startup& start);

// Removes the links to inputs in buckets from a folder of the user's own.
void UnlinkBucketInputs(const AttemptState& attempt);

// After any of those has failed. Undoes them, reports ENDED, ships the log, reports SAVED, and
// deletes the folder. Then it refuses the other nodes' snapshots until the attempt is dismissed.
void Abandon(AttemptState& attempt, const absl::Status& why, bool is_admitted);

// ---- From the ranks' start: the phases RUNNING, ENDED and SAVED.
//
// On failure: these steps do not fail. What goes wrong goes into the report.
// On a stop: the ranks are signalled, and the steps all run as usual.
// On a restart: the ranks run on. The next agent begins at Adopt and repeats all of these steps,
//   which read everything from the journal, the log and the events file.

// Needs the launch record. Finds the supervisor, which may have exited, and recovers the secrets.
// It passes on a stop meanwhile, but reads nothing of the job's before that can be masked.
SupervisorClient Adopt(AttemptState& attempt);

struct Execution {
  AttemptState& attempt;
  SupervisorClient supervisor;
  Snapshotter snapshots{*attempt.launch, attempt.folder, attempt.transfer, std::move(attempt.reads),
                        [this] { attempt.control.wakeup().Notify(); }};
  LogShipper metrics{attempt.context.channel, attempt.folder.events(), LogShipper::Kind::kEvents,
                     attempt.control.MakeTransferOptions(), attempt.secrets};
  RankMonitor ranks{attempt, supervisor, snapshots, metrics};
};

// Passes on orders, reports how the ranks do, and serves snapshots, until the supervisor exits.
void MonitorRanks(Execution& run);

// Kills what is left, reads the last events, begins the last snapshot, and finds the root cause.
// Reports ENDED once the cgroups are gone, since that frees the devices for other jobs.
void EndRanks(Execution& run);

// Waits for the last snapshot, ships the rest of the log and the metrics, and reports SAVED. If any
// of that fails, or the attempt is dismissed first, it leaves `has_unsaved_files`.
void Save(Execution& run);

// Serves the snapshots that another node may yet call for.
void AwaitDismissal(Execution& run);

// Part of that. If the node is told to, it writes the whole job's results to its `outputs_to`.
void ExportResults(Execution& run);

// ---- After the dismissal. The files count as stored if there never were ranks, or if all were
// saved and the coordinator has heard so.
//
// On a restart: a folder that has not been moved yet is adopted, and dismissed again.

// For a folder that is not stored: deletes the output that was shipped, and masks the rest.
void ScrubOwnFiles(const AttemptState& attempt);

// Frees the folder's path for the job's next attempt. A stored folder is deleted once that attempt
// has taken what it can use; any other goes to unsaved/. Runs with the agent's own rights.
void DisposeOfFolder(AttemptState& attempt);

}  // namespace muster::steps
