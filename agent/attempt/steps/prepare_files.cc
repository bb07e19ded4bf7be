// The steps that give a job its files and secrets.
#include "agent/attempt/secrets.h"
#include "agent/attempt/steps/steps.h"
#include "agent/environment/accounts/access.h"
#include "agent/environment/container/access.h"
#include "common/files/file_kinds.h"
#include "common/jobs/launch.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster::steps {
namespace {

// Names the folder that is in the way.
absl::Status CheckAccountHasAccess(const Startup& start, const std::string& account) {
  const v1::JobSpec& spec = start.spec();
  const LaunchSite& site = start.site;
  const AttemptFolder& folder = start.attempt.folder;
  for (const std::string& path : PathsNeededBy(spec)) {
    RETURN_IF_ERROR(CheckAccess(account, "what the job needs", path, F_OK));
  }
  if (!folder.in_place.empty())
    RETURN_IF_ERROR(CheckAccess(account, "the workdir", folder.in_place, X_OK));
  if (spec.has_trainer()) return CheckAccess(account, "the trainer", site.trainer, X_OK);
  if (!spec.image().empty()) {
    if (site.containers.runs_as_agent()) return absl::OkStatus();
    RETURN_IF_ERROR(CheckAccess(account, "apptainer", site.containers.program, X_OK));
    return CheckAccess(account, "the supervisor", site.supervisor, X_OK);
  }
  const fs::path python = PythonFolder(spec, site, folder.workdir());
  return python.empty() ? absl::OkStatus()
                        : CheckAccess(account, "the Python", python / "python", X_OK);
}

absl::Status PinContainer(Startup& start, const Account& account) {
  const AttemptFolder& folder = start.attempt.folder;
  RETURN_IF_ERROR(CheckIsInRegistry(start.spec().image()));
  if (folder.checkpoints_stay()) RETURN_IF_ERROR(MakeFolders(folder.checkpoints()));
  // The second has the setups and the hook.
  std::vector<Container::Mount> mounts = {{folder.root}, {account.folder}};
  std::ranges::copy(MountsOf(start.spec()), std::back_inserter(mounts));
  ASSIGN_OR_RETURN(start.inputs.pinned_mounts, PinMounts(mounts, start.attempt.context.accounts));
  return absl::OkStatus();
}

// The same on every node.
bool HasEarlierWork(const Startup& start) {
  const AttemptFolder& folder = start.attempt.folder;
  if (!folder.in_place.empty() || folder.checkpoints_stay()) {
    return start.assignment.attempt() - start.assignment.requeued_attempts() > 1 ||
           !start.spec().resume_from().empty();
  }
  return std::ranges::any_of(start.filled.launch.restored(), [](const v1::FileEntry& entry) {
    return entry.has_digest() && MayHoldProgress(entry.path());
  });
}

}  // namespace

void Startup::Announce(std::string_view activity) {
  attempt.report.set_activity(activity);
  attempt.Publish();
}

absl::Status Startup::Pause(int fd) {
  attempt.control.Wait(absl::Milliseconds(100), fd);
  attempt.log->Notify();
  return attempt.control.CheckNotStopped();
}

FileCache::Links* Startup::LinksOrNull() {
  const bool are_safe = site.sandbox && site.sandbox->protects_links() && spec().image().empty();
  return are_safe ? &inputs.links : nullptr;
}

absl::Status CheckPaths(Startup& start) {
  const v1::JobSpec& spec = start.spec();
  const LaunchSite& site = start.site;
  if (site.account) RETURN_IF_ERROR(CheckAccountHasAccess(start, site.account->name));
  if (site.sandbox) RETURN_IF_ERROR(CheckNothingIsHidden(*site.sandbox, spec));
  if (spec.has_trainer() && !MayAccess(site.trainer, F_OK)) {
    return absl::FailedPreconditionError(
        absl::StrCat("the node has no ", Printable(site.trainer.native()),
                     "; install the muster-trainer package there"));
  }
  for (const std::string& path : PathsNeededBy(spec)) {
    if (!MayAccess(path, F_OK)) {
      return absl::UnavailableError(absl::StrCat("the node no longer has ", Printable(path)));
    }
  }
  if (!site.account || spec.image().empty() || !site.containers.runs_as_agent())
    return absl::OkStatus();
  return PinContainer(start, *site.account);
}

absl::Status FetchSupplies(Startup& start) {
  if (start.spec().secrets().empty() && start.spec().after().empty()) return absl::OkStatus();
  AttemptState& attempt = start.attempt;
  ASSIGN_OR_RETURN(const v1::GetSuppliesResponse given,
                   GetSupplies(attempt.context.channel, attempt.control.MakeTransferOptions(),
                               /*only_key=*/false));
  start.inputs.secrets.insert(given.secrets().begin(), given.secrets().end());
  start.inputs.sealing_key = given.sealing_key();
  start.after_trees.insert(given.after_trees().begin(), given.after_trees().end());
  for (const auto& [name, value] : start.inputs.secrets) attempt.secrets.push_back(value);
  return absl::OkStatus();
}

absl::Status RestoreFolder(Startup& start) {
  AttemptState& attempt = start.attempt;
  FileCache& cache = attempt.context.files;
  if (!start.spec().inputs().empty() || !start.spec().after().empty())
    start.Announce("getting its data");
  LocalFiles left_behind;
  for (const std::shared_ptr<Handover>& earlier : attempt.earlier)
    left_behind.merge(earlier->files);
  ASSIGN_OR_RETURN(start.filled, FillJobFolder(start.assignment, attempt.folder, attempt.transfer,
                                               cache, left_behind, start.LinksOrNull()));
  attempt.warnings = start.filled.warnings;
  start.inputs.checkpoint = start.filled.checkpoint;
  start.inputs.has_earlier_work = HasEarlierWork(start);
  for (const auto& [name, digest] : start.after_trees) {
    ASSIGN_OR_RETURN(const Tree files, attempt.transfer.LoadTree(digest));
    const fs::path place = name == "." ? attempt.folder.after() : attempt.folder.after() / name;
    RETURN_IF_ERROR(cache.PlaceInput(files, place, place, attempt.transfer, start.LinksOrNull()));
  }
  return absl::OkStatus();
}

}  // namespace muster::steps
