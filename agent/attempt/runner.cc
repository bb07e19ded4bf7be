#include "agent/attempt/runner.h"

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/match.h"
#include "agent/attempt/event_masking.h"
#include "agent/attempt/follower.h"
#include "agent/attempt/given_secrets.h"
#include "agent/attempt/leftovers.h"
#include "agent/attempt/patience.h"
#include "agent/attempt/preparation.h"
#include "agent/attempt/reservation.h"
#include "agent/attempt/wrapper.h"
#include "agent/environment/accounts/reach.h"
#include "agent/environment/python/inspect.h"
#include "common/os/impersonation.h"
#include "common/os/steady_clock.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr absl::Duration kRetryInterval = absl::Milliseconds(250);
constexpr absl::Duration kStepInterval = absl::Milliseconds(100);
constexpr int64_t kMostKeptEventBytes = 64 * kMiB;  // Of a job with secrets, under unsaved/.

bool IsKillForMemory(const v1::AttemptReport& report) {
  return report.has_failure() && report.cause().kind() == "host_memory" &&
         absl::StrContains(report.cause().message(), "the kernel killed it");
}

v1::RootCause CauseOfEviction(const std::string& why) {
  v1::RootCause cause;
  cause.set_kind("disk_full");
  cause.set_message(why);
  cause.set_next_step("write less, or reserve the room with `resources.disk`");
  return cause;
}

}  // namespace

Runner::Runner(RunnerContext& context, const v1::Assignment& assignment, Handovers earlier)
    : Runner(context, assignment,
             AttemptFolder::In(context.accounts.AttemptsFolder(), assignment.attempt_id()),
             std::nullopt, std::move(earlier)) {}

Runner::Runner(RunnerContext& context, const v1::Assignment& assignment,
               const AttemptFolder& folder, std::optional<LaunchRecord> adopted, Handovers earlier)
    : context_(context),
      folder_(folder.With(assignment.spec())),
      transfer_(context.channel, MakeTransferOptions()),
      cgroups_(context.cgroups, folder_.own, assignment),
      launch_(std::move(adopted)),
      earlier_(std::move(earlier)),
      has_folder_(launch_.has_value()),
      assignment_(std::make_shared<v1::Assignment>(assignment)),
      assignment_is_fresh_(!launch_) {
  report_.set_attempt_id(assignment.attempt_id());
  report_.set_phase(launch_ ? v1::ATTEMPT_PHASE_RUNNING : v1::ATTEMPT_PHASE_PREPARING);
  thread_ = std::thread(&Runner::Run, this);
}

std::vector<std::unique_ptr<Runner>> Runner::AdoptAll(RunnerContext& context) {
  std::vector<std::unique_ptr<Runner>> runners;
  for (const auto& [launch, folder] : FindLaunched(context.accounts)) {
    runners.emplace_back(new Runner(context, launch.assignment(), folder, launch, {}));
  }
  return runners;
}

void Runner::Update(const v1::Assignment& assignment) {
  const absl::MutexLock lock(mutex_);
  assignment_ = std::make_shared<v1::Assignment>(assignment);
  assignment_is_fresh_ = true;
  wakeup_.Notify();
}

void Runner::Stop(v1::StopMode mode) {
  const absl::MutexLock lock(mutex_);
  own_stop_ = std::max(own_stop_, mode);
  wakeup_.Notify();
}

void Runner::Dismiss(bool reports_were_heard) {
  const absl::MutexLock lock(mutex_);
  if (dismissed_.HasBeenNotified()) return;
  was_heard_out_ = reports_were_heard && report_.phase() == v1::ATTEMPT_PHASE_SAVED;
  own_stop_ = v1::STOP_MODE_KILL;
  dismissed_.Notify();
  wakeup_.Notify();
}

v1::AttemptReport Runner::Report() const {
  const absl::MutexLock lock(mutex_);
  v1::AttemptReport report = report_;
  report.set_saving_bytes(transferred_bytes_);
  return report;
}

std::vector<std::string> Runner::AssignedDevices() const {
  const absl::MutexLock lock(mutex_);
  if (dismissed_.HasBeenNotified() || !assignment_is_fresh_ ||
      report_.phase() >= v1::ATTEMPT_PHASE_ENDED) {
    return {};
  }
  return {assignment_->share().device_ids().begin(), assignment_->share().device_ids().end()};
}

void Runner::Run() {
  {
    const bool is_adopted = launch_.has_value();
    const absl::Status admitted = is_adopted ? absl::OkStatus() : Admit();
    const std::optional<UnixIds> ids =
        account_ ? account_->ids
                 : context_.accounts.OwnerOf(folder_.root, CurrentAssignment()->account());
    const Impersonation user(ids);
    temporary_.emplace(folder_.own, context_.site.inherited);
    if (admitted.ok()) BecomeTenant(ids);
    const ScopedJail jail(MakeJail());
    LogShipper log(context_.channel, folder_.attempt_id(), folder_.log(), LogShipper::Kind::kOutput,
                   MakeTransferOptions());
    absl::StatusOr<Supervised> supervised = !admitted.ok() ? admitted
                                            : is_adopted   ? Adopt()
                                                           : PrepareAndLaunch(log);
    earlier_.clear();
    supervised.ok() ? SeeThrough(*std::move(supervised), is_adopted, log)
                    : GiveUp(supervised.status(), admitted.ok(), log);
    if (!IsStored()) TidyOwnFiles();
  }
  DisposeOfFolder();
  context_.tenants.Remove(folder_.mark());
  is_finished_ = true;
  context_.changed.Notify();
}

absl::Status Runner::AwaitFolder() {
  for (const std::shared_ptr<Handover>& earlier : earlier_) {
    while (!earlier->is_vacated.WaitForNotificationWithTimeout(kStepInterval)) {
      if (WantedStop() != v1::STOP_MODE_UNSPECIFIED) return absl::CancelledError();
    }
  }
  has_folder_ = true;
  return absl::OkStatus();
}

absl::Status Runner::Admit() {
  RETURN_IF_ERROR(AwaitFolder());
  if (context_.hardware.HasFullDisk()) return absl::UnavailableError("the node's disk is full");
  ASSIGN_OR_RETURN(account_, context_.accounts.Admit(CurrentAssignment()->account(), folder_.root));
  ASSIGN_OR_RETURN(sandbox_, context_.confiner.SandboxFor(*CurrentAssignment(), transfer_));
  return absl::OkStatus();
}

std::shared_ptr<const PathJail> Runner::MakeJail() const {
  if (IsImpersonating()) return nullptr;
  const std::shared_ptr<const PathJail> usual =
      sandbox_ ? context_.confiner.JailFor(folder_.root, sandbox_->hidden)
               : context_.confiner.JailFor(folder_.root);
  if (usual == nullptr) return nullptr;
  const auto jail = std::make_shared<PathJail>(*usual);
  for (const fs::path& place : temporary_->places()) {
    jail->closed.push_back(place.parent_path());
    jail->open.push_back(place);
  }
  return jail;
}

void Runner::BecomeTenant(const std::optional<UnixIds>& ids) {
  const std::shared_ptr<const v1::Assignment> assignment = CurrentAssignment();
  Tenant tenant = {
      .mark = folder_.mark(),
      .ids = ids,
      .folders = temporary_->places(),
      .memory_share_bytes = MemoryShareOf(*assignment, context_.hardware.Current()->node),
      .reserved_disk_bytes =
          assignment->spec().resources().disk_bytes() * assignment->share().ranks()};
  tenant.folders.push_back(folder_.root);
  tenant.evict = [this](const std::string& why) {
    const absl::MutexLock lock(mutex_);
    if (report_.phase() >= v1::ATTEMPT_PHASE_ENDED) return;
    eviction_ = why;
    own_stop_ = v1::STOP_MODE_KILL;
    wakeup_.Notify();
  };
  context_.tenants.Add(std::move(tenant));
}

void Runner::GiveTemporaryFolder(LaunchSite& site) const {
  const std::shared_ptr<const v1::Assignment> assignment = CurrentAssignment();
  const v1::JobSpec& spec = assignment->spec();
  // A container has a /tmp of its own, and the trainer leaves nothing there.
  if ((!account_ && !sandbox_) || !spec.image().empty() || spec.has_trainer()) return;
  const std::optional<TemporaryFolder::Made> made = temporary_->Make(site.inherited);
  site.inherited["TMPDIR"] = made ? made->name : folder_.scratch();
  // Under an allow-list, a hidden path would close /tmp to new files.
  if (!made || !sandbox_ || sandbox_->way == supervisor::Confinement::Way::kAllowList) return;
  site.sandbox->hidden.push_back(made->folder.parent_path());
  site.sandbox->temporary = {made->folder};
  temporary_->MoveIntoAttempt(*made);
}

// The node tells of that Python, but a job that cannot reach it gets another, or none.
std::string Runner::WhyNoUsualPython(const v1::JobSpec& spec) const {
  if (!account_ || spec.has_trainer() || !spec.image().empty() || !spec.python_env().empty())
    return "";
  const std::optional<fs::path> python = [&] {
    const RevertToSelf agent;
    return FindPythonOnPath(context_.site.inherited);
  }();
  if (!python) return "";
  return std::string(CheckReach(account_->name, "the node's Python", *python, X_OK).message());
}

absl::StatusOr<LaunchSite> Runner::CurrentSite(const v1::Assignment& assignment) const {
  const std::shared_ptr<const Hardware> hardware = context_.hardware.Current();
  RETURN_IF_ERROR(CheckDevices(assignment.share(), hardware->node));
  LaunchSite site = context_.site;
  site.node.MergeFrom(hardware->node);
  site.mask_by_uuid = hardware->mask_by_uuid;
  site.by_rule = hardware->by_rule;
  site.address = AddressInGang(assignment, site.node.address(), site.is_address_fixed);
  if (account_) {
    site.account = account_;
    site.inherited = EnvironmentOf(*account_, std::move(site.inherited));
    site.cache_folder = account_->folder;
  }
  if (sandbox_) {
    RETURN_IF_ERROR(MakeFolders(sandbox_->owners_folder, 0700));
    site.sandbox = sandbox_;
    site.inherited = EnvironmentIn(*sandbox_, std::move(site.inherited), folder_.scratch());
  }
  GiveTemporaryFolder(site);
  return site;
}

absl::StatusOr<v1::GetSuppliesResponse> Runner::GetSupplies(bool only_key,
                                                            const std::function<void()>& on_retry) {
  v1::GetSuppliesRequest request;
  request.set_attempt_id(folder_.attempt_id());
  request.set_only_key(only_key);
  for (;; on_retry()) {
    grpc::ClientContext call;
    SetTimeout(call, absl::Minutes(1));
    v1::GetSuppliesResponse response;
    absl::Status status = FromGrpc(
        v1::AgentService::NewStub(context_.channel)->GetSupplies(&call, request, &response));
    if (status.ok()) return response;
    if (!MayPass(status) || !MakeTransferOptions().should_retry(status)) return status;
  }
}

absl::StatusOr<Supervised> Runner::PrepareAndLaunch(LogShipper& log) {
  const ScopedJail jail(sandbox_ ? JailWidenedBy(sandbox_->owners_folder) : CurrentJail());
  v1::Assignment assignment = *CurrentAssignment();
  ASSIGN_OR_RETURN(Reservation reservation, Reserve(assignment));
  RETURN_IF_ERROR(MakeFolders(folder_.root, 0700));
  RETURN_IF_ERROR(MakeFolders(folder_.own));
  ASSIGN_OR_RETURN(const LaunchSite site, CurrentSite(assignment));
  LocalFiles left_behind;
  for (const std::shared_ptr<Handover>& earlier : earlier_) left_behind.merge(earlier->files);
  const auto announce = [&](std::string_view activity) {
    Publish([&](v1::AttemptReport& report) { report.set_activity(activity); });
  };
  const auto wait = [&](int fd) {
    Wait(kStepInterval, fd);
    log.Notify();
    return WantedStop() == v1::STOP_MODE_UNSPECIFIED ? absl::OkStatus() : absl::CancelledError();
  };
  ASSIGN_OR_RETURN(
      Prepared prepared,
      Prepare({assignment, site, folder_, transfer_, context_.files, context_.accounts, left_behind,
               [this] { return GetSupplies(/*only_key=*/false); }, announce, wait}));
  earlier_.clear();
  warnings_ = prepared.folder.warnings;
  Publish([&](v1::AttemptReport& report) {
    report.clear_activity();
    report.set_has_damage(prepared.folder.has_damage);
  });
  for (const auto& [name, value] : prepared.supplies.secrets) secrets_.push_back(value);
  if (!assignment.start()) {
    Publish([&](v1::AttemptReport& report) {
      report.set_phase(v1::ATTEMPT_PHASE_PREPARED);
      report.set_master_port(reservation.master_port);
      report.set_master_address(site.address.address);
      if (prepared.python) *report.mutable_python() = *prepared.python;
    });
  }
  for (;; Wait()) {
    if (WantedStop() != v1::STOP_MODE_UNSPECIFIED) return absl::CancelledError();
    assignment = *CurrentAssignment();
    if (assignment.start()) break;
  }
  RETURN_IF_ERROR(CheckDevices(assignment.share(), context_.hardware.Current()->node));
  if (const std::optional<v1::Finding> found = FindWrapper(assignment, folder_.workdir())) {
    Publish([&](v1::AttemptReport& report) { *report.mutable_finding() = *found; });
    return absl::FailedPreconditionError(found->evidence());
  }
  if (assignment.master_port() == 0) assignment.set_master_port(reservation.master_port);
  launch_ = std::move(prepared.folder.launch);
  launch_->set_format(kAttemptFolderFormat);
  launch_->set_boot_id(BootId());
  *launch_->mutable_assignment() = assignment;
  SealSecrets(prepared.supplies.secrets, prepared.supplies.sealing_key, *launch_);
  supervisor::Plan plan = PlanLaunch(assignment, site, folder_, prepared.supplies);
  if (!plan.exec_key.empty()) {
    ASSIGN_OR_RETURN(const Fd key, OpenFile(folder_.exec_key(), O_WRONLY | O_CREAT | O_TRUNC));
    RETURN_IF_ERROR(WriteAll(key, plan.exec_key, folder_.exec_key()));
  }
  cgroups_.Make(plan);
  RemoveAll(folder_.launch_record());  // `setup` may have left a link there.
  RETURN_IF_ERROR(KeepLaunchRecord(*launch_, folder_, context_.accounts));
  reads_ = ReadWatch(*launch_, folder_);
  std::ranges::move(prepared.locks, std::back_inserter(reservation.locks));
  return Supervised::Start(folder_, std::move(plan), std::move(reservation.locks));
}

Supervised Runner::Adopt() {
  Supervised supervised = Supervised::Adopt(folder_);
  // Nothing that the job says is read before it can be masked, but it can be stopped meanwhile.
  secrets_ = RecoverSecrets(*launch_, folder_, [&](bool only_key) {
    return GetSupplies(only_key, [&] {
      supervised.Stop(WantedStop());
      supervised.Enforce();
    });
  });
  return supervised;
}

void Runner::GiveUp(const absl::Status& why, bool is_admitted, LogShipper& log) {
  launch_.reset();
  cgroups_.Remove();
  temporary_->Remove();
  // Not with the agent's rights for a job that was refused them.
  if (is_admitted) UnlinkInputs(CurrentAssignment()->spec());
  const bool was_stopped = WantedStop() != v1::STOP_MODE_UNSPECIFIED;
  Publish([&](v1::AttemptReport& report) {
    report.set_phase(v1::ATTEMPT_PHASE_ENDED);
    report.clear_activity();
    if (was_stopped) return report.set_signalled(true);
    SetFailure(CauseOfNoStart(why.message()), absl::IsUnavailable(why), report);
  });
  log.Finish().IgnoreError();
  Publish([](v1::AttemptReport& report) { report.set_phase(v1::ATTEMPT_PHASE_SAVED); });
  if (has_folder_) RemoveAll(folder_.root);
  // The other nodes may have started, and may call for snapshots that wait for this one.
  for (; !dismissed_.HasBeenNotified(); Wait()) {
    Publish(std::bind_front(RefuseSnapshots, *CurrentAssignment()));
  }
}

void Runner::SeeThrough(Supervised supervised, bool is_adopted, LogShipper& log) {
  LOG(INFO) << (is_adopted ? "adopted " : "started ") << folder_.attempt_id();
  const int watch = context_.watcher.Watch(folder_.own, wakeup_);
  const absl::Cleanup forget = [&] { context_.watcher.Forget(watch); };
  Publish([](v1::AttemptReport& report) {
    report.set_phase(v1::ATTEMPT_PHASE_RUNNING);
    report.clear_python();
  });
  Snapshotter snapshots(*launch_, folder_, transfer_, std::move(reads_),
                        [this] { wakeup_.Notify(); });
  LogShipper metrics(context_.channel, folder_.attempt_id(), folder_.events(),
                     LogShipper::Kind::kEvents, MakeTransferOptions(), secrets_);
  Follower follower({*launch_, folder_, secrets_, context_.hardware, cgroups_, snapshots, log,
                     metrics, [this](const auto& change) { PublishFromRanks(change); },
                     WhyNoUsualPython(launch_->assignment().spec()), warnings_},
                    std::move(supervised), is_adopted);
  absl::Time touched = absl::InfinitePast();
  while (!follower.HasExited()) {
    if (SteadyNow() - touched > absl::Hours(1)) {
      temporary_->Touch();
      touched = SteadyNow();
    }
    const absl::Duration pause = follower.Look(*CurrentAssignment(), WantedStop());
    ServeSnapshots(snapshots);
    Wait(pause, follower.fd());
  }
  may_be_at_memory_limit_ = cgroups_.MayHaveReachedMemoryLimit();  // While its groups are there.
  follower.Finish();
  temporary_->Remove();
  Save(log, metrics, snapshots);
  // Another node may yet call for a snapshot.
  for (; !dismissed_.HasBeenNotified(); Wait()) ServeSnapshots(snapshots);
}

// A kill for another job's memory is not this job's failure.
void Runner::PublishFromRanks(const std::function<void(v1::AttemptReport&)>& change) {
  // Only this thread changes the report, so it can be judged outside the lock.
  v1::AttemptReport next = [&] {
    const absl::MutexLock lock(mutex_);
    return report_;
  }();
  change(next);
  if (!was_crowded_out_ && IsKillForMemory(next)) {
    const v1::JobSpec& spec = launch_->assignment().spec();
    // A container's limit is its runtime's to know.
    const bool may_be_own = (!spec.image().empty() && spec.resources().memory_bytes() > 0) ||
                            may_be_at_memory_limit_.value_or(cgroups_.MayHaveReachedMemoryLimit());
    was_crowded_out_ = !may_be_own && context_.memory.WasCrowdedOut(folder_.mark());
  }
  if (was_crowded_out_.value_or(false) && IsKillForMemory(next)) {
    v1::RootCause cause = next.cause();
    cause.set_message(
        "another job took more than its share of the node's memory, and the kernel killed this "
        "one");
    cause.clear_next_step();
    SetFailure(std::move(cause), /*interrupted=*/true, next);
  }
  Publish([&](v1::AttemptReport& report) { report = std::move(next); });
}

void Runner::ServeSnapshots(Snapshotter& snapshots) {
  snapshots.Follow(*CurrentAssignment());
  Publish([&](v1::AttemptReport& report) { snapshots.Report(report); });
}

void Runner::Save(LogShipper& log, LogShipper& metrics, Snapshotter& snapshots) {
  // With other nodes, the attempt could be judged before this one's last checkpoint is taken up.
  const bool has_peers = launch_->assignment().node_count() > 1;
  for (;; Wait()) {
    ServeSnapshots(snapshots);
    if (snapshots.last() != nullptr && !(has_peers && snapshots.is_calling())) break;
    if (!dismissed_.HasBeenNotified()) continue;
    has_unsaved_files_ = true;
    return;
  }
  const Snapshotter::Last& last = *snapshots.last();
  std::vector<std::string> warnings = last.warnings;
  has_unsaved_files_ = !last.error.empty();
  has_shipped_output_ = true;
  for (const auto& [what, shipper] : {std::pair("the log", &log), {"the metrics", &metrics}}) {
    const absl::Status status = shipper->Finish();
    if (status.ok()) continue;
    has_unsaved_files_ = true;
    has_shipped_output_ = false;
    warnings.push_back(absl::StrCat(what, " could not be saved (", status.message(),
                                    "); look under unsaved/ in the agent's state folder"));
  }
  if (!has_unsaved_files_) own_handover_->files = last.files;
  Publish([&](v1::AttemptReport& report) {
    snapshots.Report(report);
    report.set_phase(v1::ATTEMPT_PHASE_SAVED);
    report.set_folder_tree(last.tree);
    report.set_has_save(last.has_save);
    report.set_storage_error(Printable(last.error));
    for (const std::string& warning : warnings) report.add_warnings(Printable(warning));
  });
}

bool Runner::IsStored() const {
  const absl::MutexLock lock(mutex_);
  return !launch_ || (was_heard_out_ && !has_unsaved_files_);
}

void Runner::TidyOwnFiles() const {
  if (has_shipped_output_) {
    RemoveAll(folder_.log());
    RemoveAll(folder_.events());
  }
  if (secrets_.empty()) return;
  // The ranks write these themselves, past the supervisor's mask.
  const v1::NodeShare& share = launch_->assignment().share();
  for (int i = 0; i < share.ranks(); ++i) RemoveAll(folder_.error_file(share.first_rank() + i));
  const absl::StatusOr<std::string> events = ReadFile(folder_.events(), kMostKeptEventBytes);
  RemoveAll(folder_.events());
  if (!events.ok()) return;
  const absl::StatusOr<Fd> file = OpenFile(folder_.events(), O_WRONLY | O_CREAT | O_EXCL);
  if (!file.ok()) return;
  WriteAll(*file, MaskedEventLines(*events, secrets_), folder_.events()).IgnoreError();
}

void Runner::DisposeOfFolder() {
  const Accounts& accounts = context_.accounts;
  std::shared_ptr<Handover> handover = std::move(own_handover_);
  if (!IsStored()) {
    handover->files.clear();
    KeepAsUnsaved(folder_, accounts);
    context_.courier.Notify();
  } else if (has_folder_) {
    const fs::path aside = MoveAside(folder_, accounts);
    for (auto& [path, file] : handover->files) {
      // Whatever else it names is the user's own.
      const bool was_here = IsUnder(file.location.native(), folder_.root.native());
      file.location = was_here ? aside / file.location.lexically_relative(folder_.root) : "";
    }
    absl::Notification is_dropped;
    handover->keeps_files = {nullptr, [&](const void* /*nothing*/) { is_dropped.Notify(); }};
    handover->is_vacated.Notify();
    handover.reset();
    is_dropped.WaitForNotification();
    accounts.Remove(aside);
    return;
  }
  handover->is_vacated.Notify();
}

std::shared_ptr<const v1::Assignment> Runner::CurrentAssignment() const {
  const absl::MutexLock lock(mutex_);
  return assignment_;
}

v1::StopMode Runner::WantedStop() const {
  const absl::MutexLock lock(mutex_);
  return std::max(own_stop_, assignment_->stop());
}

void Runner::Wait(absl::Duration timeout, int also_fd) {
  WaitForAny({wakeup_.fd(), also_fd}, timeout);
  wakeup_.Clear();
}

void Runner::Publish(const std::function<void(v1::AttemptReport&)>& change) {
  const absl::MutexLock lock(mutex_);
  const std::string before = report_.SerializeAsString();
  change(report_);
  if (!eviction_.empty() && report_.signalled()) {
    SetFailure(CauseOfEviction(eviction_), /*interrupted=*/false, report_);
  }
  MaskReport(secrets_, report_);
  if (const auto way = context_.confiner.way(); way && report_.has_cause()) {
    ExplainConfinement(*way, *report_.mutable_cause());
  }
  if (report_.SerializeAsString() != before) context_.changed.Notify();
}

bool Runner::ShouldGiveUpTransfers() const {
  const bool is_stopping = WantedStop() != v1::STOP_MODE_UNSPECIFIED;
  const absl::MutexLock lock(mutex_);
  return dismissed_.HasBeenNotified() ||
         (is_stopping && report_.phase() < v1::ATTEMPT_PHASE_RUNNING);
}

TransferOptions Runner::MakeTransferOptions() {
  return {.should_retry =
              [this](const absl::Status& /*failure*/) {
                dismissed_.WaitForNotificationWithTimeout(kRetryInterval);
                return !ShouldGiveUpTransfers();
              },
          .count =
              [this](int64_t bytes) {
                transferred_bytes_ += bytes;
                return ShouldGiveUpTransfers() ? absl::AbortedError("the attempt is over")
                                               : absl::OkStatus();
              },
          .attempt_id = folder_.attempt_id()};
}

}  // namespace muster
