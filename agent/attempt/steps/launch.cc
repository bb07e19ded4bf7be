// The steps that end a preparation: with ranks of this agent's, of an earlier one's, or with none.
#include "agent/attempt/recovery.h"
#include "agent/attempt/secrets.h"
#include "agent/attempt/steps/steps.h"
#include "agent/buckets/session.h"
#include "common/jobs/command_words.h"
#include "common/jobs/findings.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::steps {
namespace {

// A finding, if the launch mode is still a guess and the command runs a script that names a
// launcher. The copies would find that out too, but only after they had all done what comes first.
std::optional<v1::Finding> FindWrapper(const v1::Assignment& assignment, const fs::path& workdir) {
  const v1::JobSpec& spec = assignment.spec();
  if (!spec.script_findings().default_launch() || LaunchModeOf(spec) != LaunchMode::kPerGpu ||
      finding::LedTo(spec, spec.launch()) || assignment.world_size() == 1) {
    return std::nullopt;
  }
  for (const std::string_view word : WordsOf(spec.command())) {
    std::error_code ignored;
    if (!word.ends_with(".sh") && !word.ends_with(".bash")) continue;
    if (!fs::is_regular_file(workdir / word, ignored)) continue;
    if (!NamesLauncher(ReadFile(workdir / word, kMiB).value_or(""))) continue;
    v1::Finding found;
    found.set_kind(finding::kWrapper);
    found.set_evidence(absl::StrCat(Printable(word), " starts a launcher"));
    return found;
  }
  return std::nullopt;
}

std::unique_ptr<Standby> NewStandby(const AttemptState& attempt, const v1::Assignment& assignment) {
  return std::make_unique<Standby>(attempt.context.cgroups, attempt.folder, assignment);
}

}  // namespace

absl::Status AwaitGang(Startup& start) {
  AttemptState& attempt = start.attempt;
  attempt.context.files.FreeSpace(start.spec().resources().disk_bytes() *
                                  start.assignment.share().ranks());
  for (const std::shared_ptr<Handover>& earlier : attempt.earlier) {
    std::unique_ptr<Standby> standby = std::move(earlier->standby);
    if (standby && standby->Suits(start.assignment)) attempt.handover->standby = std::move(standby);
  }
  attempt.earlier.clear();
  v1::AttemptReport& report = attempt.report;
  report.clear_activity();
  report.set_has_damage(start.filled.has_damage);
  if (!start.assignment.start()) {
    report.set_phase(v1::ATTEMPT_PHASE_PREPARED);
    report.set_master_port(start.held.master_port);
    report.set_master_address(start.site.address.address);
    if (start.python) *report.mutable_python() = *start.python;
  }
  attempt.Publish();
  for (;; attempt.control.Wait()) {
    RETURN_IF_ERROR(attempt.control.CheckNotStopped());
    start.assignment = *attempt.control.assignment();
    if (start.assignment.start()) return absl::OkStatus();
  }
}

absl::StatusOr<SupervisorClient> Launch(Startup& start) {
  AttemptState& attempt = start.attempt;
  const AttemptFolder& folder = attempt.folder;
  v1::Assignment& assignment = start.assignment;
  RETURN_IF_ERROR(CheckDevices(assignment.share(), attempt.context.hardware.Current()->node));
  if (const std::optional<v1::Finding> found = FindWrapper(assignment, folder.workdir())) {
    *attempt.report.mutable_finding() = *found;
    attempt.Publish();
    return absl::FailedPreconditionError(found->evidence());
  }
  if (assignment.master_port() == 0) assignment.set_master_port(start.held.master_port);
  LaunchRecord& launch = attempt.launch.emplace(std::move(start.filled.launch));
  launch.set_format(kAttemptFolderFormat);
  launch.set_boot_id(BootId());
  *launch.mutable_assignment() = assignment;
  SealSecrets(start.inputs.secrets, start.inputs.sealing_key, launch);
  supervisor::Plan plan = PlanLaunch(assignment, start.site, folder, start.inputs);
  if (!plan.exec_key.empty()) RETURN_IF_ERROR(WriteToFile(folder.exec_key(), plan.exec_key));
  ASSIGN_OR_RETURN(plan.standby, PlanStandby(assignment, plan, start.inputs.hook_folder));
  std::unique_ptr<Standby>& standby = attempt.handover->standby;
  if (!plan.standby) standby.reset();
  if (plan.standby && !standby) standby = NewStandby(attempt, assignment);
  if (standby) standby->MakeCgroups(plan);
  attempt.cgroups.Make(plan);
  RemoveAll(folder.launch_record());  // `setup` may have left a link there.
  RETURN_IF_ERROR(KeepLaunchRecord(launch, folder, attempt.context.accounts));
  attempt.reads = ReadWatch(launch, folder);
  return SupervisorClient::Start(folder, std::move(plan), std::move(start.held.locks),
                                 standby.get());
}

void Abandon(AttemptState& attempt, const absl::Status& why, bool is_admitted) {
  AttemptControl& control = attempt.control;
  attempt.launch.reset();
  attempt.cgroups.Remove();
  attempt.temporary->Remove();
  // Not with the agent's rights for a job that was refused them.
  if (is_admitted) {
    UnlinkInputs(control.assignment()->spec());
    UnlinkBucketInputs(attempt);
  }
  attempt.report.clear_activity();
  if (control.CheckNotStopped().ok()) {
    v1::RootCause cause = CauseOfNoStart(why.message());
    if (buckets::IsBucketError(why)) cause.set_kind(Name(CauseKind::kBucket));
    SetFailure(std::move(cause), absl::IsUnavailable(why), attempt.report);
  } else {
    attempt.report.set_signalled(true);
  }
  attempt.PublishPhase(v1::ATTEMPT_PHASE_ENDED);
  attempt.log->Finish().IgnoreError();
  attempt.PublishPhase(v1::ATTEMPT_PHASE_SAVED);
  if (attempt.has_folder) RemoveAll(attempt.folder.root);
  // The other nodes may have started, and may call for snapshots that wait for this one.
  for (; !control.IsDismissed(); control.Wait()) {
    RefuseSnapshots(*control.assignment(), attempt.report);
    attempt.Publish();
  }
}

SupervisorClient Adopt(AttemptState& attempt) {
  SupervisorClient client = SupervisorClient::Adopt(attempt.folder);
  // The standbys have ended with the earlier agent. This only sees to their cgroups.
  attempt.handover->standby = NewStandby(attempt, attempt.launch->assignment());
  attempt.secrets = RecoverSecrets(*attempt.launch, attempt.folder, [&](bool only_key) {
    return GetSupplies(attempt.context.channel, attempt.control.MakeTransferOptions(), only_key,
                       [&] {
                         client.Stop(attempt.control.WantedStop());
                         client.Enforce();
                       });
  });
  return client;
}

}  // namespace muster::steps
