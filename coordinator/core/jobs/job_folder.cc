#include "coordinator/core/jobs/job_folder.h"

#include <csignal>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/jobs/findings.h"
#include "common/rpc/time.h"
#include "coordinator/core/jobs/checkpoints.h"

namespace muster {
namespace {

constexpr int kEndsKept = 3;
constexpr int kKilled = 128 + SIGKILL;
// An attempt that is requeued within this has done no work that is worth keeping.
constexpr absl::Duration kFalseStart = absl::Minutes(5);

bool HasSnapshot(const AttemptRecord& attempt) {
  return std::ranges::any_of(attempt.parts(),
                             [](const PartRecord& part) { return !part.folder_tree().empty(); });
}

bool HasSave(const AttemptRecord& attempt) {
  return attempt.has_checkpoint_time() ||
         std::ranges::any_of(attempt.parts(), &PartRecord::has_save);
}

// What it wrote would only be in the way of a script that expects a clean start.
bool IsFalseStart(const AttemptRecord& attempt, absl::Time now) {
  if (!attempt.has_finding() || attempt.overflowed() || attempt.has_checkpoint_time()) return false;
  return finding::IsAboutLaunch(attempt.finding().kind()) ||
         now - FromProto(attempt.has_run_time() ? attempt.run_time() : attempt.start_time()) <
             kFalseStart;
}

// Several nodes save, some have done so after the signal, and one had to be killed.
bool MayLackShards(const JobRecord& job) {
  const AttemptRecord& attempt = LastAttempt(job);
  const auto was_killed = [](const PartRecord& part) {
    return part.has_save() && part.signalled_exit_code() == kKilled;
  };
  return attempt.stop() == v1::STOP_MODE_TERMINATE && !job.checkpoints().folder_trees().empty() &&
         std::ranges::count_if(attempt.parts(), &PartRecord::has_save) > 1 &&
         std::ranges::any_of(attempt.parts(), &PartRecord::has_last_save) &&
         std::ranges::any_of(attempt.parts(), was_killed);
}

bool MaySaveElsewhere(const v1::JobSpec& spec) {
  return !spec.workdir().path().empty() || spec.checkpoint_dir().starts_with('/') ||
         !spec.mounts().empty();
}

void WarnOfLostWork(JobRecord& job) {
  const AttemptRecord& before = job.attempts(job.attempts_size() - 2);
  const bool was_displaced = before.outcome() == records::OUTCOME_PREEMPTED ||
                             before.outcome() == records::OUTCOME_MOVED ||
                             before.outcome() == records::OUTCOME_INTERRUPTED;
  if (!was_displaced || !before.has_run_time() || MaySaveElsewhere(job.spec()) ||
      !job.spec().resume_from().empty() || std::ranges::any_of(job.attempts(), HasSave)) {
    return;
  }
  AddWarning(LastAttempt(job),
             "it started over, since no save of an earlier attempt was stored; have the script "
             "save in its workdir now and then and on SIGTERM, and load that when it starts");
}

}  // namespace

void HandFolderOn(JobRecord& job) {
  *LastAttempt(job).mutable_resume() = job.checkpoints();
  if (job.attempts_size() > 1) WarnOfLostWork(job);
  // With a fresh workdir, each attempt's files are results of their own.
  if (job.spec().fresh_workdir()) return;
  int ends = 0;
  for (AttemptRecord& attempt : *job.mutable_attempts() | std::views::reverse) {
    if (!HasSnapshot(attempt) || ++ends <= kEndsKept) continue;
    for (PartRecord& part : *attempt.mutable_parts()) part.clear_folder_tree();
  }
}

void KeepLastSnapshot(JobRecord& job, absl::Time now) {
  const AttemptRecord& attempt = LastAttempt(job);
  if (IsFalseStart(attempt, now)) {
    *job.mutable_checkpoints() = attempt.resume();
    return;
  }
  if (MayLackShards(job)) {
    AddWarning(LastAttempt(job),
               "`grace` ran out on a node that may not have saved its shard yet, so the job "
               "resumes from its snapshot before. Raise `grace` to let such a save end");
    return;
  }
  // Without one node's last part, the others' show another moment of the job than its own does.
  const auto is_whole = [](const PartRecord& part) {
    return part.phase() == v1::ATTEMPT_PHASE_SAVED && !part.is_unflushed();
  };
  if (!HasSnapshot(attempt) || !std::ranges::all_of(attempt.parts(), is_whole)) return;
  const auto is_new = [&](const PartRecord& part) {
    return part.has_last_save() &&
           std::ranges::count(job.checkpoints().folder_trees(), part.folder_tree()) == 0;
  };
  ResumeFromParts(job, std::ranges::any_of(attempt.parts(), is_new));
}

bool ApplyResumption(JobRecord& job, int node_index, const v1::AttemptReport& report) {
  AttemptRecord& attempt = LastAttempt(job);
  if (node_index != 0 || report.resumption() == v1::RESUMPTION_UNSPECIFIED ||
      attempt.resumption() != v1::RESUMPTION_UNSPECIFIED) {
    return false;
  }
  attempt.set_resumption(report.resumption());
  if (report.resumption() != v1::RESUMPTION_STARTED_OVER) return true;
  std::string earlier = job.spec().resume_from();
  for (int i = 0; i + 1 < job.attempts_size(); ++i) {
    if (HasSnapshot(job.attempts(i))) earlier = absl::StrCat(job.id(), " --attempt ", i + 1);
  }
  AddWarning(attempt, absl::StrCat("it started over: the script saved anew without reading what it "
                                   "had saved before; have it load that, or give `resume_command` "
                                   "the flag that does; `muster fetch ",
                                   earlier, "` has the earlier state"));
  return true;
}

PartRecord* FindPartToDeliver(JobRecord& job, std::string_view attempt_id, std::string_view node) {
  const auto attempt = std::ranges::find(*job.mutable_attempts(), attempt_id, &AttemptRecord::id);
  if (job.collected() || attempt == job.mutable_attempts()->end()) return nullptr;
  for (int i = 0; i < attempt->parts_size(); ++i) {
    if (NodeOf(*attempt, i) == node) return attempt->mutable_parts(i);
  }
  return nullptr;
}

bool LacksFiles(const PartRecord& part) {
  // Ranks may have run that the coordinator never heard of.
  return part.has_unstored_files() ||
         (part.phase() < v1::ATTEMPT_PHASE_SAVED && part.folder_tree().empty());
}

}  // namespace muster
