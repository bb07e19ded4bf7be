#include "agent/attempt/launch/launch_plan.h"

#include <sys/statvfs.h>
#include <unistd.h>
#include "agent/attempt/launch/hook_variables.h"
#include "agent/environment/inherited.h"
#include "agent/environment/resources/cgroups.h"
#include "agent/hardware/masks.h"
#include "agent/hook/hook.h"
#include "common/devices/device.h"
#include "common/files/digest.h"
#include "common/jobs/grace.h"
#include "common/jobs/launch.h"
#include "common/jobs/trainer_settings.h"
#include "common/precision/precision.h"
#include "common/rpc/time.h"

namespace muster {
namespace {

void Set(Environment& environment, std::initializer_list<const char*> names,
         const absl::AlphaNum& value) {
  for (const char* name : names) environment[name] = value.Piece();
}

// Some rendezvous and loggers speak HTTP, which a proxy would take away from the cluster.
void BypassProxy(const v1::Assignment& assignment, const std::string& master, Environment& env) {
  const auto is_set = [&](const char* name) { return env.contains(name); };
  if (std::ranges::none_of(std::array{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"},
                           is_set))
    return;
  std::set<std::string> hosts(assignment.node_addresses().begin(),
                              assignment.node_addresses().end());
  hosts.insert({master, "127.0.0.1", "localhost"});
  const std::string own = is_set("no_proxy") ? env["no_proxy"] : env["NO_PROXY"];
  if (own == "*") return;
  Set(env, {"no_proxy", "NO_PROXY"},
      absl::StrCat(own, own.empty() ? "" : ",", absl::StrJoin(hosts, ",")));
}

void SetGang(const v1::Assignment& assignment, const LaunchSite& site, Environment& env) {
  const v1::JobSpec& spec = assignment.spec();
  env.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");
  const int ranks = assignment.share().ranks();
  const std::string master =
      assignment.node_count() == 1 ? "127.0.0.1" : assignment.master_address();
  Set(env, {"MASTER_ADDR"}, master);
  Set(env, {"MASTER_PORT"}, assignment.master_port());
  if (LaunchModeOf(spec) == LaunchMode::kSingle) return;
  const int restarts = assignment.attempt() - 1 - assignment.requeued_attempts();
  Set(env, {"LOCAL_SIZE", "PL_TRAINER_DEVICES", "LT_DEVICES"}, ranks);
  Set(env, {"CROSS_RANK"}, assignment.node_index());
  Set(env, {"CROSS_SIZE", "PL_TRAINER_NUM_NODES", "LT_NUM_NODES"}, assignment.node_count());
  if (const std::string& interface = site.address.interface; !interface.empty()) {
    env.try_emplace("NCCL_SOCKET_IFNAME", "=" + interface);
    env.try_emplace("GLOO_SOCKET_IFNAME", interface);
  }
  BypassProxy(assignment, master, env);
  // For one rank, the modes come to the same, so a launcher that shows up needs no new start.
  if (!StartsEachRank(spec) ||
      (assignment.world_size() == 1 && spec.script_findings().default_launch())) {
    // torchrun reads each of its flags from such a variable.
    Set(env, {"NODE_RANK", "PET_NODE_RANK"}, assignment.node_index());
    Set(env, {"PET_NNODES"}, assignment.node_count());
    Set(env, {"PET_NPROC_PER_NODE"}, ranks);
    Set(env, {"PET_MASTER_ADDR"}, master);
    Set(env, {"PET_MASTER_PORT"}, assignment.master_port());
    Set(env, {"PET_LOCAL_ADDR"}, site.address.address);
    Set(env, {"PET_RDZV_BACKEND"}, "static");
    Set(env, {"MUSTER_RESTART_COUNT"}, restarts);
  }
  if (!StartsEachRank(spec)) return;
  Set(env, {"WORLD_SIZE", "ROLE_WORLD_SIZE"}, assignment.world_size());
  Set(env, {"LOCAL_WORLD_SIZE"}, ranks);
  Set(env, {"GROUP_RANK"}, assignment.node_index());
  Set(env, {"GROUP_WORLD_SIZE"}, assignment.node_count());
  Set(env, {"ROLE_NAME"}, "default");
  Set(env, {"TORCHELASTIC_RUN_ID"}, assignment.job_id());
  Set(env, {"TORCHELASTIC_RESTART_COUNT"}, restarts);
  Set(env, {"TORCHELASTIC_MAX_RESTARTS"}, spec.restarts());
  Set(env, {"TORCHELASTIC_USE_AGENT_STORE"}, "False");
}

std::vector<v1::Device> GpusOf(const v1::NodeShare& share, const v1::Node& node) {
  std::vector<v1::Device> gpus;
  for (const std::string& id : share.device_ids()) {
    gpus.push_back(*std::ranges::find(node.devices(), id, &v1::Device::id));
  }
  return gpus;
}

void SetCompute(const v1::Assignment& assignment, const LaunchSite& site, Environment& env) {
  std::vector<v1::Device> gpus = GpusOf(assignment.share(), site.node);
  const bool sees_only_these = !assignment.spec().image().empty() &&
                               site.containers.hides_other_gpus() && !site.node.simulated();
  for (int i = 0; i < std::ssize(gpus) && sees_only_these; ++i) gpus[i].set_index(i);
  SetDeviceMask(gpus, site.mask_by_uuid || sees_only_these, env);
  SetOwnCards(gpus, env);
  Set(env, {"MUSTER_VENDOR"}, VendorOf(assignment, site));
  const bool on_cpu = assignment.share().device_ids().empty() || site.node.simulated();
  if (site.node.simulated()) Set(env, {"MUSTER_SIMULATED"}, 1);
  if (on_cpu) {
    Set(env, {"MUSTER_DEVICE"}, "cpu");
    Set(env, {"ACCELERATE_USE_CPU"}, "true");
    Set(env, {"PL_TRAINER_ACCELERATOR"}, "cpu");
  }
  const int ranks =
      LaunchModeOf(assignment.spec()) == LaunchMode::kSingle ? 1 : assignment.share().ranks();
  int threads = assignment.spec().resources().cpus();
  if (threads == 0 && on_cpu) threads = std::max(site.node.cpus() / ranks, 1);
  // A simulated node's cores do not exist.
  if (site.node.simulated() || (threads == 0 && ranks > 1)) threads = 1;
  if (threads > 0) env.try_emplace("OMP_NUM_THREADS", absl::StrCat(threads));
}

// Where the trainer cannot see the limit by itself.
void SetTrainerMemory(const v1::Assignment& assignment, const LaunchSite& site, Environment& env) {
  const std::vector<v1::Device> gpus = GpusOf(assignment.share(), site.node);
  const int64_t reserved = assignment.spec().resources().memory_bytes();
  if (gpus.empty() && reserved > 0) Set(env, {"MUSTER_DEVICE_MEMORY"}, reserved);
  if (!gpus.empty() && site.node.simulated()) {
    Set(env, {"MUSTER_DEVICE_MEMORY"},
        std::ranges::min(gpus, {}, &v1::Device::memory_bytes).memory_bytes());
  }
}

void SetPrecision(const std::string& name, Environment& env) {
  const std::optional<Precision> precision = ParsePrecision(name);
  Set(env, {"MUSTER_PRECISION"}, name);
  Set(env, {"ACCELERATE_MIXED_PRECISION"}, precision == Precision::kFp32 ? "no" : name);
  Set(env, {"PL_TRAINER_PRECISION", "LT_PRECISION"},
      precision == Precision::kBf16   ? "bf16-mixed"
      : precision == Precision::kFp16 ? "16-mixed"
                                      : "32-true");
}

// The trainer checks by the rules, which a measurement or an operator may have overruled.
bool IsGrantedBeyondRules(const v1::Assignment& assignment, const v1::Node& by_rule) {
  const auto& ids = assignment.share().device_ids();
  return std::ranges::any_of(by_rule.devices(), [&](const v1::Device& device) {
    const bool is_used = ids.empty() ? !IsGpu(device) : std::ranges::count(ids, device.id()) > 0;
    return is_used && std::ranges::count(device.precisions(), assignment.precision()) == 0;
  });
}

void SetFiles(const v1::Assignment& assignment, const AttemptFolder& folder, Environment& env) {
  Set(env, {"MUSTER_CHECKPOINT_DIR"}, folder.checkpoints().native());
  Set(env, {"MUSTER_OUTPUT_DIR"}, folder.output().native());
  Set(env, {"MUSTER_EVENTS"}, folder.events().native());
  if (!assignment.spec().after().empty()) Set(env, {"MUSTER_AFTER_DIR"}, folder.after().native());
  Set(env, {"MUSTER_JOB_DIR"}, folder.root.native());
  Set(env, {"MUSTER_SCRATCH_DIR"}, folder.scratch().native());
}

Environment RankEnvironment(int rank, int local_rank, const AttemptFolder& folder) {
  Environment env;
  Set(env, {"RANK", "ROLE_RANK", "MUSTER_RANK"}, rank);
  Set(env, {"LOCAL_RANK"}, local_rank);
  Set(env, {"TORCHELASTIC_ERROR_FILE"}, folder.error_file(rank).native());
  return env;
}

std::vector<std::string> CommandOf(const v1::JobSpec& spec, const v1::Command& own,
                                   const LaunchSite& site) {
  if (!spec.has_trainer()) return {own.args().begin(), own.args().end()};
  std::vector<std::string> command = TrainerFlags(spec.trainer());
  command.insert(command.begin(), site.trainer);
  for (const std::string& pattern : spec.trainer_findings().trusted_models()) {
    command.push_back("--trusted-models=" + pattern);
  }
  return command;
}

// What the job's own `env` may override.
Environment NodeEnvironment(const v1::Assignment& assignment, const LaunchSite& site,
                            const AttemptFolder& folder) {
  const v1::JobSpec& spec = assignment.spec();
  Environment env = site.inherited;
  if (!spec.image().empty()) {
    env = ForContainer(std::move(env));
    // The image knows nothing of the account that it runs under.
    const bool is_root =
        !site.account && (site.containers.kind == RuntimeKind::kPodman || ::geteuid() == 0);
    Set(env, {"USER"}, site.account ? site.account->name : is_root ? "root" : "muster");
    if (!is_root) Set(env, {"HOME"}, folder.scratch().native());
  }
  Set(env, {"PYTHONUNBUFFERED"}, 1);
  Set(env, {"MUSTER_JOB_ID"}, assignment.job_id());
  Set(env, {"MUSTER_NODE"}, site.node.name());
  Set(env, {"MUSTER_ATTEMPT"}, assignment.attempt());
  SetCompute(assignment, site, env);
  SetPrecision(assignment.precision(), env);
  if (IsGrantedBeyondRules(assignment, site.by_rule)) Set(env, {"MUSTER_PRECISION_GRANTED"}, 1);
  SetFiles(assignment, folder, env);
  return env;
}

Container ContainerOf(const v1::Assignment& assignment, const LaunchSite& site,
                      const AttemptFolder& folder, const LaunchInputs& inputs, int ranks) {
  const v1::JobSpec& spec = assignment.spec();
  Container container = {
      .image = spec.image(),
      .mounts = {{folder.root}},
      .supervisor = site.supervisor,
      .scratch = folder.scratch(),
      .memory_bytes = spec.resources().memory_bytes() * ranks,
      .cpus = site.node.simulated() ? 0 : int64_t{spec.resources().cpus()} * ranks,
      .tasks = TaskLimit()};
  if (!site.node.simulated()) container.gpus = GpusOf(assignment.share(), site.node);
  if (site.account) container.account = site.account->ids;
  if (site.account && site.containers.runs_as_agent()) {
    container.mounts = inputs.pinned_mounts;
    return container;
  }
  // With its copy of the workdir.
  if (!inputs.setup_folder.empty()) container.mounts.push_back({inputs.setup_folder.parent_path()});
  if (!inputs.hook_folder.empty()) container.mounts.push_back({inputs.hook_folder, true});
  std::ranges::copy(MountsOf(spec), std::back_inserter(container.mounts));
  return container;
}

// In two ways, since a script may replace either variable.
void LoadHook(const v1::JobSpec& spec, const fs::path& hook, Environment& env,
              supervisor::Plan& plan) {
  if (NeedsPythonHook(spec)) {
    plan.search_first.push_back("PYTHONPATH=" + hook.native());
    Set(env, {"MUSTER_HOOK"}, hook.native());
  }
  // The loader would complain of it in every process.
  struct statvfs volume = {};
  if (hook.native().find_first_of(" :") != std::string::npos ||
      (::statvfs(hook.c_str(), &volume) == 0 && (volume.f_flag & ST_NOEXEC) != 0)) {
    return;
  }
  plan.search_first.push_back("LD_PRELOAD=" + (hook / kPreloadFile).native());
  // Else a program that was built with AddressSanitizer refuses to start.
  plan.search_first.emplace_back("ASAN_OPTIONS=verify_asan_link_order=0");
}

supervisor::Confinement ConfinementOf(const v1::Assignment& assignment, const Sandbox& sandbox,
                                      const AttemptFolder& folder, const LaunchInputs& inputs) {
  supervisor::Confinement confinement = {.way = sandbox.way,
                                         .hidden = sandbox.hidden,
                                         .own = {folder.root, sandbox.owners_folder},
                                         .links = inputs.links,
                                         .has_peers = assignment.node_count() > 1};
  if (!inputs.setup_folder.empty()) confinement.own.push_back(inputs.setup_folder.parent_path());
  std::ranges::copy(sandbox.temporary, std::back_inserter(confinement.own));
  // A container has only its mounts, and no right to make others.
  if (!assignment.spec().image().empty()) {
    confinement.way = supervisor::Confinement::Way::kAllowList;
    confinement.hidden = HiddenAmong(sandbox, MountsOf(assignment.spec()));
  } else {
    ProtectAccountsHome(sandbox, assignment.spec(), confinement);
  }
  return confinement;
}

// With no command and no ranks yet. A container gets the limits of `ranks` ranks; none for 0.
supervisor::Plan PlanWith(Environment env, const v1::Assignment& assignment, const LaunchSite& site,
                          const AttemptFolder& folder, const LaunchInputs& inputs,
                          const fs::path& workdir, int ranks) {
  const v1::JobSpec& spec = assignment.spec();
  supervisor::Plan plan = {.grace_ms = absl::ToInt64Milliseconds(GraceOf(spec)),
                           .workdir = workdir,
                           .log_limit_kib = static_cast<int>(site.log_limit_bytes / kKiB)};
  Set(env, {"PWD"}, plan.workdir);
  plan.job_environment = Flattened(Environment(spec.env().begin(), spec.env().end()));
  for (const auto& [name, value] : inputs.secrets) plan.secrets.push_back(env[name] = value);
  if (const fs::path python = PythonFolder(spec, site, workdir); !python.empty()) {
    plan.search_first.push_back("PATH=" + python.native());
  }
  if (!inputs.setup_folder.empty()) {
    Set(env, {"MUSTER_SETUP_DIR"}, inputs.setup_folder.native());
    plan.search_first.push_back("PATH=" + (inputs.setup_folder / "bin").native());
  }
  if (!inputs.hook_folder.empty()) LoadHook(spec, inputs.hook_folder, env, plan);
  plan.environment = Flattened(env);
  if (site.sandbox) {
    plan.confinement = ConfinementOf(assignment, *site.sandbox, folder, inputs);
    if (site.sandbox->protects_links() && spec.image().empty()) {
      ProtectSharedInputs(spec, site.inherited, *plan.confinement);
    }
    plan.exec_key = RandomHex(16);
  }
  if (site.account && (spec.image().empty() || !site.containers.runs_as_agent())) {
    plan.account = site.account->ids;
  }
  if (!spec.image().empty()) {
    plan.runtime_command =
        ContainerCommand(site.containers, ContainerOf(assignment, site, folder, inputs, ranks));
    // The account could read the agent's variables in a process of its own.
    plan.runtime_environment =
        Flattened(plan.account ? site.inherited : site.containers.environment);
  }
  return plan;
}

}  // namespace

std::vector<Container::Mount> MountsOf(const v1::JobSpec& spec) {
  std::vector<Container::Mount> mounts;
  if (!spec.workdir().path().empty()) mounts.push_back({spec.workdir().path()});
  if (spec.checkpoint_dir().starts_with('/')) mounts.push_back({spec.checkpoint_dir()});
  for (const std::string& path : spec.mounts()) mounts.push_back({path});
  for (const v1::Input& input : spec.inputs()) {
    if (!input.source().empty()) mounts.push_back({input.source(), true});
  }
  return mounts;
}

std::string VendorOf(const v1::Assignment& assignment, const LaunchSite& site) {
  const std::vector<v1::Device> gpus = GpusOf(assignment.share(), site.node);
  return gpus.empty() ? "cpu" : gpus.front().vendor();
}

fs::path PythonFolder(const v1::JobSpec& spec, const LaunchSite& site, const fs::path& workdir) {
  if (!NamesPythonByPath(spec)) {
    const auto& pythons = site.node.pythons();
    const auto named = std::ranges::find(pythons, spec.python_env(), &v1::Python::name);
    if (spec.python_env().empty() || named == pythons.end()) return {};
    return fs::path(named->path()).parent_path();
  }
  // By the names alone, since it may be in an image.
  fs::path path = (workdir / spec.python_env() / "").lexically_normal().parent_path();
  if (path.filename().native().starts_with("python") && path.parent_path().filename() == "bin")
    return path.parent_path();
  return path.filename() == "bin" ? path : path / "bin";
}

supervisor::Plan PlanPreparation(const v1::Assignment& assignment, const LaunchSite& site,
                                 const AttemptFolder& folder, const LaunchInputs& inputs,
                                 const fs::path& workdir) {
  supervisor::Plan plan = PlanWith(NodeEnvironment(assignment, site, folder), assignment, site,
                                   folder, inputs, workdir, /*ranks=*/0);
  plan.ranks = {{assignment.share().first_rank()}};
  return plan;
}

supervisor::Plan PlanLaunch(const v1::Assignment& assignment, const LaunchSite& site,
                            const AttemptFolder& folder, const LaunchInputs& inputs) {
  const v1::JobSpec& spec = assignment.spec();
  Environment env = NodeEnvironment(assignment, site, folder);
  SetGang(assignment, site, env);
  if (spec.has_trainer()) SetTrainerMemory(assignment, site, env);
  if (!inputs.checkpoint.empty()) {
    Set(env, {"MUSTER_RESUME_FROM"}, (folder.root / inputs.checkpoint).native());
  }
  Set(env, {"MUSTER_LASTING_DIRS"},
      absl::StrJoin(LastingFolders(folder, spec), "\n",
                    [](std::string* out, const fs::path& path) { *out += path.native(); }));
  Set(env, {"MUSTER_LAUNCH"}, spec.launch());
  Set(env, {"MUSTER_GRACE_SECONDS"}, absl::ToDoubleSeconds(LongestGraceOf(spec)));
  const std::vector<v1::Device> gpus = GpusOf(assignment.share(), site.node);
  if (NeedsPythonHook(spec)) SetHookVariables(assignment, site.node, gpus, env);
  supervisor::Plan plan = PlanWith(std::move(env), assignment, site, folder, inputs,
                                   folder.workdir(), assignment.share().ranks());
  const v1::Command& command =
      spec.has_resume_command() && inputs.has_earlier_work ? spec.resume_command() : spec.command();
  plan.command = CommandOf(spec, command, site);
  plan.script = command.shell();
  if (!StartsEachRank(spec)) {
    plan.ranks = {{assignment.share().first_rank()}};
    return plan;
  }
  for (int local_rank = 0; local_rank < assignment.share().ranks(); ++local_rank) {
    const int rank = assignment.share().first_rank() + local_rank;
    plan.ranks.push_back({rank, Flattened(RankEnvironment(rank, local_rank, folder))});
    if (gpus.empty()) continue;
    const auto& near = gpus[local_rank].near_cpus();
    if (near.size() >= spec.resources().cpus())
      plan.ranks.back().cpus.assign(near.begin(), near.end());
  }
  return plan;
}

}  // namespace muster
