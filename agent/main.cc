#include <malloc.h>
#include <sys/stat.h>

#include <future>
#include <iostream>

#include "absl/log/log.h"
#include "agent/environment/inherited.h"
#include "agent/environment/python/inspect.h"
#include "agent/environment/resources/disk_guard.h"
#include "agent/flags.h"
#include "agent/hardware/inventory.h"
#include "agent/storage/cache_collector.h"
#include "agent/uplink/uplink.h"
#include "common/files/digest.h"
#include "common/os/daemon/daemon.h"
#include "common/os/daemon/logs.h"
#include "common/os/daemon/status_file.h"
#include "common/os/run_program.h"
#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/version.h"

namespace muster {
namespace {

constexpr absl::Duration kStatusInterval = absl::Milliseconds(250);

// Whether systemd is stopping the whole machine, and not only the agent. False without systemd.
bool IsMachineShuttingDown() {
  // As sd_booted(3) tells.
  if (::access("/run/systemd/system", F_OK) != 0) return false;
  const std::optional<fs::path> systemctl = FindProgram("systemctl", {{"PATH", "/usr/bin:/bin"}});
  if (!systemctl) return false;
  const absl::StatusOr<ProgramResult> state =
      RunProgram({.command = {*systemctl, "is-system-running"}, .timeout = absl::Seconds(5)});
  return state.ok() && state->output.starts_with("stopping");
}

// Asks the attempts, so that the file goes stale if they are stuck, but never the coordinator.
Daemon::Stop AwaitStop(const AgentOptions& options, Daemon& daemon, Attempts& attempts,
                       const UnsavedUploader& unsaved, const Uplink& uplink) {
  if (options.status_file.empty()) return daemon.WaitForStop().value_or(Daemon::Stop::kSignal);
  for (;;) {
    // In this order, since an attempt hands its folder to `unsaved` as it goes.
    const bool is_idle = attempts.Report().attempts().empty() && unsaved.IsIdle();
    WriteStatusFile(
        options.status_file,
        absl::StrCat(is_idle ? "idle" : "busy", uplink.IsConnected() ? " connected" : " alone"));
    if (const auto stop = daemon.WaitForStop(kStatusInterval)) return *stop;
  }
}

// Ends the jobs with a save, for an agent that nobody will start again. A signal kills them.
// `awaits_coordinator` waits for a coordinator that is away, to hand it their files and earlier
// jobs'.
void Leave(Daemon& daemon, Attempts& attempts, const UnsavedUploader& unsaved, const Uplink& uplink,
           bool awaits_coordinator) {
  attempts.Leave(v1::STOP_MODE_TERMINATE);
  const auto has_ended = [](const v1::AttemptReport& attempt) {
    return attempt.phase() >= v1::ATTEMPT_PHASE_ENDED;
  };
  for (;;) {
    const v1::SyncRequest report = attempts.Report();
    if (report.attempts().empty() && (!awaits_coordinator || unsaved.IsIdle())) return;
    const bool gives_up = !awaits_coordinator && !uplink.IsConnected();
    if (gives_up && std::ranges::all_of(report.attempts(), has_ended)) return;
    if (daemon.WaitForStop(absl::Milliseconds(10)) == Daemon::Stop::kSignal) {
      attempts.Leave(v1::STOP_MODE_KILL);
      awaits_coordinator = false;
    }
  }
}

bool IsForOneUser(const AgentOptions& options, const Confiner& confiner) {
  return !options.accounts.runs_as_users && !confiner.way() && !options.confinement.mixes_users;
}

// Does not wait for its threads: any agent must be able to take over from one that crashed, so
// an exit can be as abrupt.
[[noreturn]] void Serve(const AgentOptions& options, Daemon& daemon, const Connection& join,
                        const Identity& identity, const ContainerRuntime& containers,
                        const CgroupHome& cgroups, const Accounts& accounts, Confiner& confiner,
                        HardwareMonitor& hardware, Wakeup& changed) {
  // Beside the attempts, since a hard link cannot cross from one mount to another.
  FileCache files(accounts.AttemptsFolder().parent_path(), options.cache_bytes);
  files.Trim(absl::InfinitePast());  // So that its size is known.
  hardware.SetDiskCache({[&] { return files.size_bytes(); }, [&] { files.Clear(); }});
  const CacheCollector collector(options.hardware.cache_folder, options.retention, files, accounts);
  UsageRegistry usage;
  MemoryGuard memory(usage);
  const DiskGuard disk(usage, options.state_folder, [&] { collector.MakeRoom(); });
  const std::shared_ptr<grpc::Channel> channel =
      OpenChannel({join.address, identity.token, join.ca});
  UnsavedUploader unsaved(channel, accounts, confiner, options.retention);
  AgentContext context = {.site = {.is_address_fixed = !options.address.empty(),
                                   .inherited = options.hardware.rank_environment,
                                   .trainer = SiblingProgram("muster-trainer"),
                                   .supervisor = SiblingProgram("muster-supervisor"),
                                   .cache_folder = fs::absolute(options.hardware.cache_folder),
                                   .containers = containers,
                                   .log_limit_bytes = options.log_limit_bytes},
                          .hardware = hardware,
                          .files = files,
                          .channel = channel,
                          .changed = changed,
                          .cgroups = cgroups,
                          .accounts = accounts,
                          .confiner = confiner,
                          .unsaved = unsaved,
                          .usage = usage,
                          .memory = memory};
  v1::Node& node = context.site.node;
  node.set_name(identity.name);
  node.set_address(options.address);
  node.set_agent_version(Version());
  node.set_container_runtime(Name(containers.kind));
  node.set_one_user_at_a_time(IsForOneUser(options, confiner));
  for (const auto& [key, value] : options.labels) (*node.mutable_labels())[key] = value;

  Attempts attempts(context);
  unsaved.Notify();
  Uplink uplink(join, identity, context, attempts);
  std::future<absl::Status> refusal = std::async(std::launch::async, [&] {
    absl::Status status = uplink.Run(options.awaits_name, [&] {
      std::cout << "joined " << join.address << " as " << identity.name << "\n" << std::flush;
    });
    daemon.RequestStop();
    return status;
  });
  const bool was_refused =
      AwaitStop(options, daemon, attempts, unsaved, uplink) == Daemon::Stop::kOwnRequest;
  // Now, while the network is up. The ranks' own SIGTERM would come only after it has gone.
  const bool goes_down = !was_refused && IsMachineShuttingDown();
  if (goes_down) attempts.FlushAtEnd();
  const bool awaits_coordinator = options.drains_on_signal && !was_refused;
  LOG_IF(INFO, awaits_coordinator || goes_down) << "draining; another signal kills the jobs";
  if (awaits_coordinator || goes_down || options.has_lifeline) {
    Leave(daemon, attempts, unsaved, uplink, awaits_coordinator);
  } else {
    uplink.AnnounceRestart();
  }
  std::_Exit(config::DaemonExitCode(was_refused ? refusal.get() : absl::OkStatus()));
}

void WarnOfTrouble(const v1::Node& node) {
  for (const v1::Problem& problem : node.problems()) {
    std::cout << "warning: " << problem.description() << "; " << problem.fix() << "\n";
  }
  for (int i = 0; i < node.devices_size(); ++i) {
    const std::string& fault = node.devices(i).fault();
    if (!fault.empty()) std::cout << "warning: GPU " << i << " " << fault << "\n";
  }
}

void CloseToOthers(const fs::path& file) {
  struct stat info = {};
  if (::stat(file.c_str(), &info) == 0 && S_ISREG(info.st_mode) && info.st_uid == ::geteuid() &&
      (info.st_mode & S_IRWXO) != 0 && ::chmod(file.c_str(), info.st_mode & 0770) == 0) {
    LOG(INFO) << "closed " << Printable(file.native()) << " to other accounts";
  }
}

void WarnOfExposure(const AgentOptions& options, const Accounts& accounts) {
  struct stat join = {};
  if (::stat(options.join_file.c_str(), &join) == 0 && S_ISREG(join.st_mode) &&
      (join.st_mode & (join.st_gid == ::getegid() ? S_IROTH : S_IROTH | S_IRGRP)) != 0) {
    std::cout << "warning: others can read " << Printable(options.join_file.native())
              << ", and with it add a node that is given users' jobs; `chmod 600` it\n";
  }
  std::vector<fs::path> pythons;
  if (const auto usual = FindPythonOnPath(options.hardware.rank_environment)) pythons = {*usual};
  for (const auto& [name, path] : options.hardware.pythons) pythons.push_back(path);
  for (const std::string& text : accounts.Warnings(pythons))
    std::cout << "warning: " << text << "\n";
}

absl::StatusOr<ConfinementOptions> ConfinementOf(const AgentOptions& options,
                                                 const Accounts& accounts) {
  ConfinementOptions confinement = options.confinement;
  confinement.confines &= !accounts.runs_as_users();
  if (!confinement.confines && !confinement.hidden.empty()) {
    return absl::InvalidArgumentError(
        "--hide works only on confined jobs; use `--run-as self` without --no-confine, or close "
        "the path to the jobs' accounts with chmod");
  }
  confinement.hidden.push_back(accounts.view());
  confinement.hidden.push_back(fs::absolute(options.hardware.cache_folder));
  const char* config = std::getenv("MUSTER_CONFIG");
  for (const char* file : {options.join_file.c_str(), config}) {
    std::error_code ignored;
    if (file != nullptr && fs::is_regular_file(file, ignored)) {
      confinement.hidden.push_back(fs::absolute(file));
    }
  }
  return confinement;
}

void TellOfConfinement(const AgentOptions& options, const Confiner& confiner) {
  LOG_IF(INFO, confiner.way().has_value()) << confiner.Description();
  const bool is_by_choice = !options.confinement.confines;
  const bool is_for_one_user = IsForOneUser(options, confiner);
  if (confiner.way() || options.accounts.runs_as_users || (is_by_choice && !is_for_one_user))
    return;
  std::cout << "warning: jobs are not confined, "
            << (is_by_choice ? "as --no-confine says"
                             : "for this machine allows neither Landlock nor namespaces")
            << ", so they can read the agent's credential and each other's secrets"
            << (is_for_one_user
                    ? "; the node runs one user's jobs at a time, unless --mix-users is given\n"
                    : "\n");
}

absl::Status RunAgent(AgentOptions options) {
  ::mallopt(M_ARENA_MAX, 1);  // An arena for each thread costs more memory than it saves time.
  Daemon daemon(options.has_lifeline);
  UseLogFormat(options.json_logs, options.has_lifeline);
  ASSIGN_OR_RETURN(const Connection join, LoadConnection(options.join_file));
  CloseToOthers(options.join_file);
  ASSIGN_OR_RETURN(const Fd lock, LockStateFolder(options.state_folder, "agent"));
  options.state_folder = fs::canonical(options.state_folder);  // Ranks start elsewhere.
  ASSIGN_OR_RETURN(const Accounts accounts, Accounts::Open(options.accounts, options.state_folder));
  const std::string cluster_id = ClusterId(join);
  ASSIGN_OR_RETURN(const Identity identity,
                   LoadOrMakeIdentity(options.state_folder, cluster_id, options.name));
  MonitorOptions& monitoring = options.hardware;
  if (!options.inventory.empty()) {
    const std::string id_prefix = "sim-" + DigestOf(options.state_folder.native()).substr(0, 12);
    ASSIGN_OR_RETURN(monitoring.simulated, LoadSimulatedNode(options.inventory, id_prefix));
  }
  ASSIGN_OR_RETURN(ContainerRuntime containers,
                   FindContainerRuntime(options.container_runtime, CurrentEnvironment()));
  containers.extra_arguments = options.container_arguments;
  const CgroupHome cgroups = ClaimCgroupHome();
  Wakeup changed;
  monitoring.state_folder = options.state_folder;
  if (monitoring.cache_folder.empty()) monitoring.cache_folder = options.state_folder / "cache";
  ASSIGN_OR_RETURN(const ConfinementOptions confinement, ConfinementOf(options, accounts));
  Confiner confiner(confinement, options.state_folder, fs::absolute(monitoring.cache_folder));
  monitoring.cluster_id = cluster_id;
  monitoring.rank_environment =
      InheritableEnvironment(CurrentEnvironment(), options.inherit_environment);
  monitoring.python_ids = std::bind_front(&Accounts::LeastIdsFor, &accounts);
  monitoring.on_change = [&] { changed.Notify(); };
  HardwareMonitor& hardware = *new HardwareMonitor(monitoring);
  WarnOfTrouble(hardware.Current()->node);
  WarnOfExposure(options, accounts);
  TellOfConfinement(options, confiner);
  std::cout << std::flush;
  Serve(options, daemon, join, identity, containers, cgroups, accounts, confiner, hardware,
        changed);
}

}  // namespace
}  // namespace muster

int main(int argc, char** argv) {
  muster::AgentOptions options;
  if (const auto exit_code = ReadDaemonFlags(DescribeAgent(options), argc, argv)) return *exit_code;
  return muster::config::DaemonExitCode(muster::RunAgent(options));
}
