// Whose attempt it is, and where on the node it may work.
#include "agent/attempt/steps/steps.h"
#include "common/os/impersonation.h"
#include "common/status/macros.h"

namespace muster::steps {
namespace {

void GiveTemporaryFolder(Startup& start) {
  const AttemptState& attempt = start.attempt;
  LaunchSite& site = start.site;
  // A container has a /tmp of its own, and the trainer leaves nothing there.
  if ((!site.account && !site.sandbox) || !start.spec().image().empty() ||
      start.spec().has_trainer()) {
    return;
  }
  const std::optional<TemporaryFolder::Made> made = attempt.temporary->Make(site.inherited);
  site.inherited["TMPDIR"] = made ? made->name : attempt.folder.scratch();
  // Under an allow-list, a hidden path would close /tmp to new files.
  if (!made || !site.sandbox || site.sandbox->way == supervisor::Confinement::Way::kAllowList)
    return;
  site.sandbox->hidden.push_back(made->folder.parent_path());
  site.sandbox->temporary = {made->folder};
  attempt.temporary->MoveIntoAttempt(*made);
}

}  // namespace

absl::Status Admit(AttemptState& attempt) {
  for (const std::shared_ptr<Handover>& earlier : attempt.earlier) {
    while (!earlier->is_vacated.WaitForNotificationWithTimeout(absl::Milliseconds(100))) {
      RETURN_IF_ERROR(attempt.control.CheckNotStopped());
    }
  }
  attempt.has_folder = true;
  AgentContext& context = attempt.context;
  if (context.hardware.HasFullDisk()) return absl::UnavailableError("the node's disk is full");
  const std::shared_ptr<const v1::Assignment> assignment = attempt.control.assignment();
  ASSIGN_OR_RETURN(attempt.account,
                   context.accounts.Admit(assignment->account(), attempt.folder.root));
  ASSIGN_OR_RETURN(attempt.sandbox, context.confiner.SandboxFor(*assignment, attempt.transfer));
  return absl::OkStatus();
}

std::optional<UnixIds> OwnerOf(const AttemptState& attempt) {
  if (attempt.account) return attempt.account->ids;
  return attempt.context.accounts.OwnerOf(attempt.folder.root,
                                          attempt.control.assignment()->account());
}

void RegisterUsage(AttemptState& attempt, const std::optional<UnixIds>& ids) {
  const std::shared_ptr<const v1::Assignment> assignment = attempt.control.assignment();
  AttemptUsage usage = {
      .mark = attempt.folder.mark(),
      .ids = ids,
      .folders = attempt.temporary->places(),
      .memory_share_bytes = MemoryShareOf(*assignment, attempt.context.hardware.Current()->node),
      .reserved_disk_bytes =
          assignment->spec().resources().disk_bytes() * assignment->share().ranks(),
      .evict = std::bind_front(&AttemptControl::Evict, &attempt.control)};
  usage.folders.push_back(attempt.folder.root);
  attempt.context.usage.Add(std::move(usage));
}

std::shared_ptr<const PathJail> JailOf(const AttemptState& attempt) {
  if (IsImpersonating()) return nullptr;
  Confiner& confiner = attempt.context.confiner;
  const std::shared_ptr<const PathJail> usual =
      attempt.sandbox ? confiner.JailFor(attempt.folder.root, attempt.sandbox->hidden)
                      : confiner.JailFor(attempt.folder.root);
  if (usual == nullptr) return nullptr;
  const auto jail = std::make_shared<PathJail>(*usual);
  for (const fs::path& place : attempt.temporary->places()) {
    jail->closed.push_back(place.parent_path());
    jail->open.push_back(place);
  }
  return jail;
}

absl::Status LockDevices(Startup& start) {
  ASSIGN_OR_RETURN(start.held, LockHostResources(start.assignment));
  return absl::OkStatus();
}

absl::Status PrepareSite(Startup& start) {
  const AttemptState& attempt = start.attempt;
  RETURN_IF_ERROR(MakeFolders(attempt.folder.root, 0700));
  RETURN_IF_ERROR(MakeFolders(attempt.folder.own));
  const std::shared_ptr<const Hardware> hardware = attempt.context.hardware.Current();
  RETURN_IF_ERROR(CheckDevices(start.assignment.share(), hardware->node));
  LaunchSite& site = start.site = attempt.context.site;
  site.node.MergeFrom(hardware->node);
  site.mask_by_uuid = hardware->mask_by_uuid;
  site.by_rule = hardware->by_rule;
  site.address = AddressInGang(start.assignment, site.node.address(), site.is_address_fixed);
  site.account = attempt.account;
  site.sandbox = attempt.sandbox;
  if (site.account) {
    site.inherited = EnvironmentOf(*site.account, std::move(site.inherited));
    site.cache_folder = site.account->folder;
  }
  if (site.sandbox) {
    RETURN_IF_ERROR(MakeFolders(site.sandbox->owners_folder, 0700));
    site.inherited =
        EnvironmentIn(*site.sandbox, std::move(site.inherited), attempt.folder.scratch());
  }
  GiveTemporaryFolder(start);
  return absl::OkStatus();
}

}  // namespace muster::steps
