// The steps from the ranks' start to the attempt's dismissal.
#include "agent/attempt/steps/steps.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/text/printable.h"

namespace muster::steps {
namespace {

void ServeSnapshots(Execution& run) {
  run.snapshots.Follow(*run.attempt.control.assignment());
  run.snapshots.Report(run.attempt.report);
  run.attempt.Publish();
}

}  // namespace

void MonitorRanks(Execution& run) {
  absl::Time touched = absl::InfinitePast();
  while (!run.supervisor.HasExited()) {
    if (SteadyNow() - touched > absl::Hours(1)) {
      run.attempt.temporary->Touch();
      touched = SteadyNow();
    }
    const absl::Duration pause = run.ranks.Poll();
    ServeSnapshots(run);
    run.attempt.control.Wait(pause, run.supervisor.fd());
  }
}

void EndRanks(Execution& run) {
  AttemptState& attempt = run.attempt;
  attempt.log->Notify();
  run.supervisor.CleanUp();
  UnlinkInputs(attempt.launch->assignment().spec());
  UnlinkBucketInputs(attempt);
  const supervisor::Journal journal = run.supervisor.ReadJournal();
  run.ranks.TakeLastEvents(journal);
  Ending ending = EndingOf(journal, attempt.launch->assignment().spec());
  ending.rescued = run.ranks.rescued();
  run.snapshots.End(std::move(ending));
  run.ranks.DiagnoseEnd(journal);
  attempt.cgroups.Remove();
  // So that the next attempt is not placed on a disk that this one has filled.
  if (journal.failure) {
    const RevertToSelf agent;
    attempt.context.hardware.HasFullDisk();
  }
  run.ranks.Report(journal, /*has_exited=*/true);
  attempt.temporary->Remove();
}

void Save(Execution& run) {
  AttemptState& attempt = run.attempt;
  // With other nodes, the attempt could be judged before this one's last checkpoint is taken up.
  const bool has_peers = attempt.launch->assignment().node_count() > 1;
  for (;; attempt.control.Wait()) {
    ServeSnapshots(run);
    if (run.snapshots.last() != nullptr && !(has_peers && run.snapshots.is_calling())) break;
    if (!attempt.control.IsDismissed()) continue;
    attempt.has_unsaved_files = true;
    return;
  }
  const Snapshotter::Last& last = *run.snapshots.last();
  v1::AttemptReport& report = attempt.report;
  for (const std::string& warning : last.warnings) report.add_warnings(Printable(warning));
  attempt.has_shipped_output = true;
  for (const auto& [what, shipper] :
       {std::pair("the log", &*attempt.log), {"the metrics", &run.metrics}}) {
    const absl::Status status = shipper->Finish();
    if (status.ok()) continue;
    attempt.has_shipped_output = false;
    report.add_warnings(absl::StrCat(what, " could not be saved (", Printable(status.message()),
                                     "); look under unsaved/ in the agent's state folder"));
  }
  attempt.has_unsaved_files = !last.error.empty() || !attempt.has_shipped_output;
  if (!attempt.has_unsaved_files) attempt.handover->files = last.files;
  run.snapshots.Report(report);
  report.set_folder_tree(last.tree);
  report.set_has_save(last.has_save);
  report.set_storage_error(Printable(last.error));
  attempt.PublishPhase(v1::ATTEMPT_PHASE_SAVED);
}

void AwaitDismissal(Execution& run) {
  for (; !run.attempt.control.IsDismissed(); run.attempt.control.Wait()) {
    ServeSnapshots(run);
    ExportResults(run);
  }
}

}  // namespace muster::steps
