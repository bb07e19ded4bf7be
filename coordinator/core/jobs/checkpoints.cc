#include "coordinator/core/jobs/checkpoints.h"

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "common/files/digest.h"
#include "common/files/tree.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using records::PendingCheckpoint;

constexpr int kCommittedKept = 2;
constexpr int kMaxWarnings = 20;
constexpr size_t kMaxPathBytes = 8192;

bool IsNewAnnouncement(const AttemptRecord& attempt, int node_index, const v1::Announcement& a) {
  return a.node_index() == node_index &&
         a.sequence() > attempt.parts(node_index).announcements_seen();
}

bool IsFor(const PendingCheckpoint& pending, const v1::CheckpointPart& part) {
  return pending.announcement().node_index() == part.announcement().node_index() &&
         pending.announcement().sequence() == part.announcement().sequence();
}

bool HasFrozen(const PendingCheckpoint& pending, int node_index) {
  return std::ranges::count(pending.frozen_nodes(), node_index) > 0;
}

// An agent of release 0.1.0 stores only what is under the announced path.
bool IsSnapshot(const v1::Announcement& call) {
  return call.path().empty() || !call.location().empty();
}

std::string SubjectOf(const PendingCheckpoint& pending) {
  return "checkpoint " + Quoted(pending.announcement().path());
}

// A snapshot in the background is simply taken again, and needs no warning.
void WarnOfUnsaved(AttemptRecord& attempt, const PendingCheckpoint& pending, std::string_view why) {
  if (!pending.announcement().path().empty() &&
      AddWarning(attempt, absl::StrCat(SubjectOf(pending), " was not saved: ", why))) {
    attempt.add_unsaved_checkpoint_warnings(*attempt.warnings().rbegin());
  }
}

void KeepSnapshot(JobRecord& job, absl::FunctionRef<std::string(int node_index)> tree_of,
                  bool has_save) {
  v1::SavedCheckpoints& saved = *job.mutable_checkpoints();
  if (has_save) *saved.mutable_earlier_trees() = saved.folder_trees();
  saved.clear_folder_trees();
  saved.clear_folder_nodes();
  for (int i = 0; i < LastAttempt(job).parts_size(); ++i) {
    if (tree_of(i).empty()) continue;
    saved.add_folder_trees(tree_of(i));
    saved.add_folder_nodes(NodeOf(LastAttempt(job), i));
  }
}

void Commit(JobRecord& job, const PendingCheckpoint& pending) {
  AttemptRecord& attempt = LastAttempt(job);
  if (pending.frozen_nodes_size() == attempt.parts_size()) {
    for (int i = 0; i < attempt.parts_size(); ++i) {
      PartRecord& part = *attempt.mutable_parts(i);
      if (part.phase() < v1::ATTEMPT_PHASE_SAVED || part.folder_tree().empty()) {
        part.set_folder_tree(pending.trees().at(i));
      }
    }
    for (const int i : pending.saving_nodes()) attempt.mutable_parts(i)->set_has_save(true);
    KeepSnapshot(
        job, [&](int i) { return pending.trees().at(i); }, !pending.saving_nodes().empty());
  }
  if (pending.announcement().path().empty()) return;
  v1::Checkpoint checkpoint;
  checkpoint.set_path(pending.announcement().path());
  checkpoint.set_location(pending.announcement().location());
  for (int i = 0; i < attempt.parts_size(); ++i) checkpoint.add_trees(pending.trees().at(i));
  AddCheckpoint(job, std::move(checkpoint), FromProto(pending.time()));
}

bool ApplyCall(AttemptRecord& attempt, int node_index, const v1::Announcement& call,
               absl::Time now) {
  if (!IsNewAnnouncement(attempt, node_index, call)) return false;
  // One at a time. The node calls again, by then perhaps for a newer checkpoint.
  if (IsSnapshot(call) && !attempt.pending_checkpoints().empty()) return false;
  attempt.mutable_parts(node_index)->set_announcements_seen(call.sequence());
  const bool is_well_formed = IsSnapshot(call)
                                  ? call.path().size() + call.location().size() <= kMaxPathBytes
                                  : NormalizedPath(call.path()) == call.path();
  // Once they are told to stop, nodes save at their own pace, and only the end shows if all did.
  const bool is_untimely =
      call.path().empty() && attempt.parts_size() > 1 && attempt.has_stop_time();
  if (is_well_formed && !is_untimely && !attempt.overflowed() &&
      std::ranges::none_of(attempt.parts(), &PartRecord::abandoned)) {
    PendingCheckpoint& pending = *attempt.add_pending_checkpoints();
    *pending.mutable_announcement() = call;
    *pending.mutable_time() = ToProto(now);
  }
  return true;
}

bool ApplyPart(JobRecord& job, int node_index, const v1::CheckpointPart& part) {
  AttemptRecord& attempt = LastAttempt(job);
  auto& pending = *attempt.mutable_pending_checkpoints();
  const auto found = std::ranges::find_if(
      pending, [&](const PendingCheckpoint& each) { return IsFor(each, part); });
  if (found == pending.end() || found->trees().contains(node_index)) return false;
  if (!part.error().empty()) {
    WarnOfUnsaved(attempt, *found,
                  absl::StrCat("on ", NodeOf(attempt, node_index), ", ", part.error()));
    pending.erase(found);
    return true;
  }
  const bool has_frozen_now = part.is_frozen() && !HasFrozen(*found, node_index);
  if (has_frozen_now) found->add_frozen_nodes(node_index);
  if (!IsDigest(part.tree())) return has_frozen_now;
  (*found->mutable_trees())[node_index] = part.tree();
  if (!part.empty()) found->set_has_files(true);
  if (part.has_save()) found->add_saving_nodes(node_index);
  if (found->trees_size() < attempt.parts_size()) return true;
  if (found->has_files() || found->announcement().path().empty()) {
    Commit(job, *found);
    pending.erase(pending.begin(), found + 1);  // The older ones are superseded.
  } else {
    AddWarning(attempt,
               SubjectOf(*found) + " was announced, but no node has files under that path");
    pending.erase(found);
  }
  return true;
}

// An agent that has restarted would freeze its part anew, at another moment than its peers did.
bool DropThawed(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  auto& pending = *attempt.mutable_pending_checkpoints();
  const auto thawed = std::ranges::find_if(pending, [&](const PendingCheckpoint& each) {
    return attempt.parts_size() > 1 && HasFrozen(each, node_index) &&
           !each.trees().contains(node_index) &&
           std::ranges::none_of(report.checkpoints(), std::bind_front(IsFor, std::cref(each)));
  });
  if (thawed == pending.end()) return false;
  WarnOfUnsaved(attempt, *thawed,
                absl::StrCat("the agent of ", NodeOf(attempt, node_index), " restarted"));
  pending.erase(thawed);
  return true;
}

}  // namespace

bool ApplyCheckpointParts(JobRecord& job, int node_index, const v1::AttemptReport& report,
                          absl::Time now) {
  bool changed = DropThawed(LastAttempt(job), node_index, report);
  for (const v1::CheckpointPart& part : report.checkpoints()) {
    changed |= ApplyCall(LastAttempt(job), node_index, part.announcement(), now);
    changed |= ApplyPart(job, node_index, part);
  }
  return changed;
}

void AddCheckpoint(JobRecord& job, v1::Checkpoint checkpoint, absl::Time time) {
  AttemptRecord& attempt = LastAttempt(job);
  attempt.set_checkpoint(checkpoint.path());
  *attempt.mutable_checkpoint_time() = ToProto(time);
  // It makes up for any earlier one that the script rotated away too soon.
  auto& warnings = *attempt.mutable_warnings();
  const auto moot = std::exchange(*attempt.mutable_unsaved_checkpoint_warnings(), {});
  const auto is_moot = [&](const std::string& text) { return std::ranges::count(moot, text) > 0; };
  warnings.erase(std::remove_if(warnings.begin(), warnings.end(), is_moot), warnings.end());
  auto& committed = *job.mutable_checkpoints()->mutable_committed();
  committed.Add(std::move(checkpoint));
  if (committed.size() > kCommittedKept) committed.erase(committed.begin());
}

std::vector<v1::Announcement> WantedOf(const AttemptRecord& attempt, int node_index) {
  std::vector<v1::Announcement> wanted;
  for (const PendingCheckpoint& pending : attempt.pending_checkpoints()) {
    if (pending.trees().contains(node_index)) continue;
    bool is_frozen = true;
    for (int i = 0; i < attempt.parts_size(); ++i) {
      is_frozen &= HasFrozen(pending, i) || pending.trees().contains(i);
    }
    wanted.emplace_back(pending.announcement()).set_is_frozen(is_frozen);
  }
  return wanted;
}

void ResumeFromParts(JobRecord& job, bool has_save) {
  KeepSnapshot(job, [&](int i) { return LastAttempt(job).parts(i).folder_tree(); }, has_save);
}

void DropCheckpointsAwaiting(AttemptRecord& attempt, int node_index) {
  auto& pending = *attempt.mutable_pending_checkpoints();
  const auto awaits = [&](const PendingCheckpoint& c) { return !c.trees().contains(node_index); };
  pending.erase(std::remove_if(pending.begin(), pending.end(), awaits), pending.end());
}

bool AddWarning(AttemptRecord& attempt, const std::string& warning) {
  const std::string text = Printable(std::string_view(warning).substr(0, 1000));
  const bool is_added =
      attempt.warnings_size() < kMaxWarnings && std::ranges::count(attempt.warnings(), text) == 0;
  if (is_added) attempt.add_warnings(text);
  return is_added;
}

}  // namespace muster
