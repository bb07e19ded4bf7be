#include "agent/attempt/launch_plan.h"

#include "absl/strings/str_replace.h"
#include "agent/hardware/masks.h"
#include "common/devices/device.h"
#include "common/jobs/trainer_settings.h"
#include "common/rpc/time.h"

namespace muster {
namespace {

// A final star stands for any ending.
constexpr std::string_view kMachineVariables[] = {
    "ATEN_*",      "CONDA_*",     "CUDA_*",      "DNNL_*",          "FI_*",
    "GLOO_*",      "HF_HOME",     "HOME",        "HSA_*",           "HTTP_PROXY",
    "HTTPS_PROXY", "LANG",        "LC_*",        "LD_LIBRARY_PATH", "LOGNAME",
    "MKL_*",       "NCCL_*",      "NO_PROXY",    "NVIDIA_*",        "OMP_*",
    "ONEDNN_*",    "PATH",        "PYTHON*",     "PYTORCH_*",       "ROCM_*",
    "SHELL",       "SSL_CERT_*",  "TMPDIR",      "TORCH_*",         "TZ",
    "UCX_*",       "USER",        "VIRTUAL_ENV", "XDG_*",           "ZE_*",
    "http_proxy",  "https_proxy", "no_proxy"};

// Left by whatever started the agent, these would be taken for facts about the job.
constexpr std::string_view kLauncherVariables[] = {
    "ACCELERATE_USE_CPU", "LT_CLI_USED", "MUSTER_*", "NODE_RANK", "OMPI_*", "PMI_*", "PMIX_*"};

bool MatchesAny(std::string_view name, std::span<const std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : name == pattern;
  });
}

void Set(Environment& environment, std::initializer_list<const char*> names,
         const absl::AlphaNum& value) {
  for (const char* name : names) environment[name] = value.Piece();
}

void SetGang(const v1::Assignment& assignment, const LaunchSite& site, Environment& env) {
  Set(env, {"WORLD_SIZE", "ROLE_WORLD_SIZE"}, assignment.world_size());
  Set(env, {"LOCAL_WORLD_SIZE", "LOCAL_SIZE", "PL_TRAINER_DEVICES", "LT_DEVICES"},
      assignment.share().ranks());
  Set(env, {"GROUP_RANK", "CROSS_RANK"}, assignment.node_index());
  Set(env, {"GROUP_WORLD_SIZE", "CROSS_SIZE", "PL_TRAINER_NUM_NODES", "LT_NUM_NODES"},
      assignment.node_count());
  Set(env, {"ROLE_NAME"}, "default");
  Set(env, {"TORCHELASTIC_RUN_ID", "MUSTER_JOB_ID"}, assignment.job_id());
  Set(env, {"TORCHELASTIC_RESTART_COUNT"}, assignment.attempt() - 1);
  Set(env, {"TORCHELASTIC_MAX_RESTARTS"}, assignment.spec().restarts());
  Set(env, {"TORCHELASTIC_USE_AGENT_STORE"}, "False");
  env.try_emplace("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1");

  const bool is_alone = assignment.node_count() == 1;
  Set(env, {"MASTER_ADDR"}, is_alone ? "127.0.0.1" : assignment.master_address());
  Set(env, {"MASTER_PORT"}, assignment.master_port());
  if (const std::string interface = is_alone ? "lo" : site.interface; !interface.empty()) {
    env.try_emplace("NCCL_SOCKET_IFNAME", "=" + interface);
    env.try_emplace("GLOO_SOCKET_IFNAME", interface);
  }
}

std::vector<v1::Device> GpusOf(const v1::NodeShare& share, const v1::Node& node) {
  std::vector<v1::Device> gpus;
  for (const std::string& id : share.device_ids()) {
    gpus.push_back(*std::ranges::find(node.devices(), id, &v1::Device::id));
  }
  return gpus;
}

void SetPython(const std::string& name, const v1::Node& node, Environment& env) {
  const auto python = std::ranges::find(node.pythons(), name, &v1::Python::name);
  if (name.empty() || python == node.pythons().end()) return;
  env["PATH"] = absl::StrCat(fs::path(python->path()).parent_path().native(), ":", env["PATH"]);
}

void SetCompute(const v1::Assignment& assignment, const LaunchSite& site, Environment& env) {
  SetDeviceMask(GpusOf(assignment.share(), site.node), site.mask_by_uuid, env);
  const bool on_cpu = assignment.share().device_ids().empty() || site.node.simulated();
  if (site.node.simulated()) Set(env, {"MUSTER_SIMULATED"}, 1);
  if (on_cpu) {
    Set(env, {"MUSTER_DEVICE"}, "cpu");
    Set(env, {"ACCELERATE_USE_CPU"}, "true");
    Set(env, {"PL_TRAINER_ACCELERATOR"}, "cpu");
  }
  const int ranks = assignment.share().ranks();
  int threads = assignment.spec().resources().cpus();
  if (threads == 0 && on_cpu) threads = std::max(site.node.cpus() / ranks, 1);
  // A simulated node's cores do not exist.
  if (site.node.simulated() || (threads == 0 && ranks > 1)) threads = 1;
  if (threads > 0) env.try_emplace("OMP_NUM_THREADS", absl::StrCat(threads));
}

void SetPrecision(const std::string& precision, Environment& env) {
  Set(env, {"MUSTER_PRECISION"}, precision);
  Set(env, {"ACCELERATE_MIXED_PRECISION"}, precision == "fp32" ? "no" : precision);
  Set(env, {"PL_TRAINER_PRECISION", "LT_PRECISION"},
      precision == "bf16"   ? "bf16-mixed"
      : precision == "fp16" ? "16-mixed"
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
  if (const auto& committed = assignment.resume().committed(); !committed.empty()) {
    Set(env, {"MUSTER_RESUME_FROM"}, (folder.checkpoints() / committed.rbegin()->path()).native());
  }
}

Environment RankEnvironment(int rank, int local_rank, const AttemptFolder& folder) {
  Environment env;
  Set(env, {"RANK", "ROLE_RANK"}, rank);
  Set(env, {"LOCAL_RANK"}, local_rank);
  Set(env, {"TORCHELASTIC_ERROR_FILE"}, folder.error_file(rank).native());
  return env;
}

std::vector<std::string> CommandOf(const v1::JobSpec& spec, const LaunchSite& site) {
  const v1::Command& own = spec.command();
  if (!own.shell().empty()) return {"/bin/sh", "-c", own.shell()};
  if (!spec.has_trainer()) return {own.args().begin(), own.args().end()};
  std::vector<std::string> command = {site.trainer};
  for (const auto& [name, value] : TrainerSettings(spec.trainer())) {
    command.push_back(absl::StrCat("--", absl::StrReplaceAll(name, {{"_", "-"}}), "=", value));
  }
  return command;
}

std::vector<std::string> Flattened(const Environment& environment) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : environment) entries.push_back(absl::StrCat(name, "=", value));
  return entries;
}

}  // namespace

Environment InheritableEnvironment(Environment agents, bool everything) {
  std::erase_if(agents, [&](const auto& variable) {
    return MatchesAny(variable.first, kLauncherVariables) ||
           !(everything || MatchesAny(variable.first, kMachineVariables));
  });
  agents.try_emplace("PATH", "/usr/local/bin:/usr/bin:/bin");
  return agents;
}

supervisor::Plan PlanLaunch(const v1::Assignment& assignment, const LaunchSite& site,
                            const AttemptFolder& folder) {
  const v1::JobSpec& spec = assignment.spec();
  supervisor::Plan plan = {
      .grace_ms = absl::ToInt64Milliseconds(FromProto(spec.grace())),
      .workdir = spec.workdir().path().empty() ? folder.workdir().native() : spec.workdir().path(),
      .command = CommandOf(spec, site)};
  Environment env = site.inherited;
  Set(env, {"PWD"}, plan.workdir);
  Set(env, {"PYTHONUNBUFFERED"}, 1);
  Set(env, {"MUSTER_NODE"}, site.node.name());
  Set(env, {"MUSTER_ATTEMPT"}, assignment.attempt());
  SetGang(assignment, site, env);
  SetCompute(assignment, site, env);
  SetPrecision(assignment.precision(), env);
  if (IsGrantedBeyondRules(assignment, site.by_rule)) Set(env, {"MUSTER_PRECISION_GRANTED"}, 1);
  SetFiles(assignment, folder, env);
  for (const auto& [name, value] : spec.env()) env[name] = value;
  SetPython(spec.python_env(), site.node, env);
  const std::vector<v1::Device> gpus = GpusOf(assignment.share(), site.node);
  for (int local_rank = 0; local_rank < assignment.share().ranks(); ++local_rank) {
    const int rank = assignment.share().first_rank() + local_rank;
    const Environment own = RankEnvironment(rank, local_rank, folder);
    for (const auto& [name, value] : own) env.erase(name);
    plan.ranks.push_back({rank, Flattened(own)});
    if (gpus.empty()) continue;
    const auto& near = gpus[local_rank].near_cpus();
    if (near.size() >= spec.resources().cpus())
      plan.ranks.back().cpus.assign(near.begin(), near.end());
  }
  plan.environment = Flattened(env);
  return plan;
}

}  // namespace muster
