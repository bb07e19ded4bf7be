#include "agent/attempt/runner.h"

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "agent/attempt/steps/steps.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"

namespace muster::steps {
namespace {

absl::StatusOr<SupervisorClient> Start(AttemptState& attempt) {
  const ScopedJail jail(attempt.sandbox ? JailWidenedBy(attempt.sandbox->owners_folder)
                                        : CurrentJail());
  Startup start = {.attempt = attempt, .assignment = *attempt.control.assignment()};
  for (const auto step : {LockDevices, PrepareSite, CheckPaths, FetchSupplies, OpenBuckets,
                          RestoreFolder, RefreshImage, RunSetup, PreparePython, AwaitGang}) {
    RETURN_IF_ERROR(step(start));
  }
  return Launch(start);
}

void Execute(AttemptState& attempt, SupervisorClient supervisor) {
  LOG(INFO) << (attempt.is_adopted ? "adopted " : "started ") << attempt.folder.attempt_id();
  const int watch = attempt.context.watcher.Watch(attempt.folder.own, attempt.control.wakeup());
  const absl::Cleanup forget = [&] { attempt.context.watcher.Forget(watch); };
  attempt.report.clear_python();
  attempt.PublishPhase(v1::ATTEMPT_PHASE_RUNNING);
  Execution run = {.attempt = attempt, .supervisor = std::move(supervisor)};
  for (const auto step : {MonitorRanks, EndRanks, Save, AwaitDismissal}) step(run);
}

void RunAll(AttemptState& attempt) {
  const absl::Status admitted = attempt.is_adopted ? absl::OkStatus() : Admit(attempt);
  {
    const std::optional<UnixIds> ids = OwnerOf(attempt);
    const Impersonation owner(ids);
    attempt.temporary.emplace(attempt.folder.root, attempt.folder.own,
                              attempt.context.site.inherited);
    if (admitted.ok()) RegisterUsage(attempt, ids);
    const ScopedJail jail(JailOf(attempt));
    attempt.log.emplace(attempt.context.channel, attempt.folder.log(), LogShipper::Kind::kOutput,
                        attempt.control.MakeTransferOptions());

    absl::StatusOr<SupervisorClient> supervisor = !admitted.ok()       ? admitted
                                                  : attempt.is_adopted ? Adopt(attempt)
                                                                       : Start(attempt);
    attempt.earlier.clear();
    supervisor.ok() ? Execute(attempt, *std::move(supervisor))
                    : Abandon(attempt, supervisor.status(), admitted.ok());
    ScrubOwnFiles(attempt);
    attempt.log.reset();
  }
  DisposeOfFolder(attempt);
  attempt.context.usage.Remove(attempt.folder.mark());
}

}  // namespace
}  // namespace muster::steps

namespace muster {

Runner::Runner(AgentContext& context, const v1::Assignment& assignment, const AttemptFolder& folder,
               std::optional<LaunchRecord> adopted, Handovers earlier)
    : control_(assignment, adopted.has_value(), context.changed, context.confiner.way()),
      attempt_{.context = context,
               .control = control_,
               .folder = folder.With(assignment.spec()),
               .cgroups = {context.cgroups, folder.own, assignment},
               .is_adopted = adopted.has_value(),
               .launch = std::move(adopted),
               .earlier = std::move(earlier)} {
  attempt_.report.set_attempt_id(assignment.attempt_id());
  attempt_.PublishPhase(attempt_.is_adopted ? v1::ATTEMPT_PHASE_RUNNING
                                            : v1::ATTEMPT_PHASE_PREPARING);
  thread_ = std::thread([this] {
    steps::RunAll(attempt_);
    is_finished_ = true;
    attempt_.context.changed.Notify();
  });
}

}  // namespace muster
