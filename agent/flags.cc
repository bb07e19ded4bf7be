#include "agent/flags.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/os/daemon/logs.h"
#include "common/os/network.h"
#include "common/text/names.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using config::Field;
using Arity = config::DaemonFlag::Arity;

constexpr size_t kMaxLabels = 64;
constexpr size_t kMaxPythons = 16;
constexpr size_t kMaxJobGroups = 16;
constexpr size_t kMaxHidden = 64;
constexpr int kMaxShares = 64;

void ReadLabel(const Field& field, std::map<std::string, std::string>& labels) {
  const std::vector<std::string> parts = absl::StrSplit(field.Text(), absl::MaxSplits('=', 1));
  if (parts.size() != 2 || !IsValidKey(parts[0]) || parts[1].size() > 256 ||
      Printable(parts[1]) != parts[1]) {
    return field.Fail("must be KEY=VALUE, such as site=east, with a value of up to 256 bytes");
  }
  labels[parts[0]] = parts[1];
  if (labels.size() > kMaxLabels) field.Fail("goes past the limit of 64 labels");
}

void ReadPython(const Field& field, std::map<std::string, fs::path>& pythons) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(field.Text(), absl::MaxSplits('=', 1));
  fs::path path = parts.second;
  std::error_code ignored;
  if (fs::is_directory(path, ignored)) path /= "bin/python";
  if (!IsValidName(parts.first) || ::access(path.c_str(), X_OK) != 0 || !IsUtf8(path.native())) {
    return field.Fail(
        "must be NAME=PATH, with the path of an interpreter or an environment's folder");
  }
  pythons[parts.first] = fs::absolute(path);
  if (pythons.size() > kMaxPythons) field.Fail("goes past the limit of 16 Pythons");
}

void ReadJobGroup(const Field& field, std::vector<gid_t>& groups) {
  const std::optional<gid_t> group = LookUpGroup(field.Text());
  if (!group) return field.Fail("must be the name or the number of a group on this machine");
  groups.push_back(*group);
  if (groups.size() > kMaxJobGroups) field.Fail("goes past the limit of 16 groups");
}

void ReadHidden(const Field& field, std::vector<fs::path>& hidden) {
  std::error_code error;
  const fs::path path = fs::canonical(field.Text(), error);
  if (error || path == "/") return field.Fail("must be a file or a folder on this machine, not /");
  hidden.push_back(path);
  if (hidden.size() > kMaxHidden) field.Fail("goes past the limit of 64 paths");
}

void ReadShare(const Field& field, MachineShare& share) {
  const std::pair<std::string, std::string> parts =
      absl::StrSplit(field.Text(), absl::MaxSplits('/', 1));
  int number = 0;
  if (!absl::SimpleAtoi(parts.first, &number) || !absl::SimpleAtoi(parts.second, &share.count) ||
      number < 1 || number > share.count || share.count > kMaxShares) {
    return field.Fail("must be I/N, such as 1/2, with I from 1 to N and N up to 64");
  }
  share.index = number - 1;
}

}  // namespace

config::DaemonDescription DescribeAgent(AgentOptions& options) {
  return {
      .name = "muster-agent",
      .summary = "Offers this machine's devices to a cluster, and runs the jobs placed on them.",
      .example = "muster-agent --join join.yaml --state-dir /var/lib/muster-agent",
      .variable_prefix = "MUSTER_AGENT_",
      .flags = {
          {.name = "join",
           .value_name = "FILE",
           .help = "join.yaml from the coordinator's state folder",
           .read = [&](const Field& f) { options.join_file = f.Text(); },
           .required = true},
          {.name = "state-dir",
           .value_name = "DIR",
           .help = "Where the node's credential and its jobs' files are kept",
           .read = [&](const Field& f) { options.state_folder = f.Text(); },
           .required = true},
          {"name", "NAME", "The node's name (default: the host's)",
           [&](const Field& f) {
             options.name = f.Text();
             if (!IsValidName(options.name)) f.Fail(absl::StrCat("must be ", kNameRule));
           }},
          {"advertise", "IP", "Where other nodes' ranks reach this one (default: found by route)",
           [&](const Field& f) {
             options.address = f.Text();
             if (!IsIpAddress(options.address)) f.Fail("must be an IP address");
           }},
          {"label", "KEY=VALUE", "A label that jobs can select by; may be repeated",
           [&](const Field& f) { ReadLabel(f, options.labels); }, Arity::kMany},
          {"run-as", "self|user",
           "Run jobs under the agent's account, or their users' (default: user for root)",
           [&](const Field& f) {
             options.accounts.runs_as_users = f.Is("user");
             if (!f.Is("user") && !f.Is("self")) f.Fail("must be `self` or `user`");
           }},
          {"allow-root-jobs", "", "Run the jobs of users whose account is root",
           [&](const Field& f) { options.accounts.allows_root = f.Boolean(); }, Arity::kSwitch},
          {"job-group", "GROUP", "A group for every user's jobs, such as render; may be repeated",
           [&](const Field& f) { ReadJobGroup(f, options.accounts.extra_groups); }, Arity::kMany},
          {"hide", "PATH", "With --run-as self, hide this from jobs too; may be repeated",
           [&](const Field& f) { ReadHidden(f, options.confinement.hidden); }, Arity::kMany},
          {"no-confine", "", "With --run-as self, give jobs all of the agent's rights",
           [&](const Field& f) { options.confinement.confines = !f.Boolean(); }, Arity::kSwitch},
          {"mix-users", "", "Run several users' jobs at once even if they are not confined",
           [&](const Field& f) { options.confinement.mixes_users = f.Boolean(); }, Arity::kSwitch},
          {"inventory", "FILE", "Be the simulated node that this inventory or capture shows",
           [&](const Field& f) { options.inventory = f.Text(); }},
          {"share", "I/N", "Offer only the Ith of N equal parts of this machine",
           [&](const Field& f) { ReadShare(f, options.hardware.share); }},
          {"python", "NAME=PATH", "A Python that jobs can choose with python_env; may be repeated",
           [&](const Field& f) { ReadPython(f, options.hardware.pythons); }, Arity::kMany},
          {"precision-override", "RULE", "DEVICE:PRECISION=native or off; may be repeated",
           [&](const Field& f) {
             const std::optional<PrecisionOverride> change = ParseOverride(f.Text());
             if (!change)
               return f.Fail(
                   "must be DEVICE:PRECISION=native or off, such as 0:fp16=off; fp32 cannot be "
                   "turned off");
             options.hardware.overrides.push_back(*change);
           },
           Arity::kMany},
          {"no-probe", "", "Go by the rules alone, and measure nothing",
           [&](const Field& f) { options.hardware.probe = !f.Boolean(); }, Arity::kSwitch},
          {"health-interval", "DURATION", "How often the GPUs are read (default 2s)",
           [&](const Field& f) {
             const absl::Duration interval = options.hardware.interval = f.Duration();
             if (interval < absl::Milliseconds(100) || interval > absl::Minutes(1))
               f.Fail("must be from 100ms to 1m");
           }},
          {"inherit-env", "", "Give jobs all of the agent's environment",
           [&](const Field& f) { options.inherit_environment = f.Boolean(); }, Arity::kSwitch},
          {"container-runtime", "NAME",
           "podman, docker, apptainer, a path or none (default: the first found)",
           [&](const Field& f) { options.container_runtime = f.Text(); }},
          {"container-arg", "WORD",
           "An argument for the runtime's `run` or `exec`; may be repeated",
           [&](const Field& f) { options.container_arguments.push_back(f.Text()); }, Arity::kMany},
          {"log-limit", "SIZE",
           "Output of an attempt past which only samples are kept (default 4GiB)",
           [&](const Field& f) {
             const int64_t limit = options.log_limit_bytes = f.Bytes();
             if (limit < kMiB || limit > 1024 * kGiB) f.Fail("must be from 1MiB to 1TiB");
           }},
          {"cache-size", "SIZE", "How much of jobs' code and data is kept (default 100GiB)",
           [&](const Field& f) { options.cache_bytes = f.Bytes(); }},
          RetentionFlag("unused cached files, setups and unsaved folders", options.retention),
          {"cache-dir", "DIR", "",
           [&](const Field& f) { options.hardware.cache_folder = f.Text(); }},
          {"drain-on-signal", "", "On SIGTERM, let the jobs save and move before exiting",
           [&](const Field& f) { options.drains_on_signal = f.Boolean(); }, Arity::kSwitch},
          {"await-name", "", "Wait for the name if it is taken, and leave it to any later agent",
           [&](const Field& f) { options.awaits_name = f.Boolean(); }, Arity::kSwitch},
          {"status-file", "FILE", "Keep writing busy or idle there, for probes",
           [&](const Field& f) { options.status_file = f.Text(); }},
          LogFormatFlag(options.json_logs),
          config::LifelineFlag(options.has_lifeline),
      }};
}

}  // namespace muster
