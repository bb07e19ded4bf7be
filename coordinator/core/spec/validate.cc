#include "coordinator/core/spec/validate.h"

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "common/config/yaml.h"
#include "common/files/digest.h"
#include "common/files/left_out.h"
#include "common/files/tree.h"
#include "common/jobs/launch.h"
#include "common/jobs/urls.h"
#include "common/precision/precision.h"
#include "common/rpc/time.h"
#include "common/text/names.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "coordinator/core/spec/requirements.h"
#include "coordinator/core/spec/scheduling.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/trainer.h"

namespace muster {
namespace {

using TextMap = google::protobuf::Map<std::string, std::string>;

constexpr size_t kMaxArgumentBytes = 100 * kKiB;  // Linux takes 128 KiB for one argument.
constexpr int64_t kMaxBytesPerRank = int64_t{1} << 46;

// A job that set these would break its own rendezvous or reach another job's GPUs.
constexpr std::string_view kReservedVariables[] = {
    "RANK",
    "LOCAL_RANK",
    "WORLD_SIZE",
    "LOCAL_WORLD_SIZE",
    "MASTER_ADDR",
    "MASTER_PORT",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
    "NODE_RANK",
    "MUSTER_AFTER_DIR",
    "MUSTER_ATTEMPT",
    "MUSTER_AUTO_CHECKPOINT",
    "MUSTER_GANG_PRECISIONS",
    "MUSTER_GRACE_SECONDS",
    "MUSTER_LAUNCH",
    "MUSTER_NODE_PRECISIONS",
    "MUSTER_PRECISION_GUARD",
    "MUSTER_SETUP_DIR",
    "MUSTER_VENDOR",
    "MUSTER_CHECKPOINT_DIR",
    "MUSTER_DEVICE",
    "MUSTER_EVENTS",
    "MUSTER_JOB_DIR",
    "MUSTER_JOB_ID",
    "MUSTER_LASTING_DIRS",
    "MUSTER_SCRATCH_DIR",
    "MUSTER_NODE",
    "MUSTER_OUTPUT_DIR",
    "MUSTER_PRECISION",
    "MUSTER_PRECISION_GRANTED",
    "MUSTER_RESUME_FROM",
    "MUSTER_SIMULATED",
    "MUSTER_BF16_ELSEWHERE",
    "MUSTER_HAS_OVERFLOWED",
    "MUSTER_HOOK",
    "MUSTER_LAUNCH_SOURCE",
    "MUSTER_RANK",
    "MUSTER_RESTART_COUNT",
    "MUSTER_SIMULATED_CARDS",
    "MUSTER_WORLD_SIZE",
};

class Checker {
 public:
  explicit Checker(const v1::JobSpec& spec) : spec_(spec) {}

  std::optional<SpecProblem> Run() {
    Require(std::cmp_less_equal(spec_.ByteSizeLong(), config::kMaxFileBytes), "",
            "is larger than the limit of " + FormatBytes(config::kMaxFileBytes));
    if (first_) return first_;
    v1::JobSpec known = spec_;
    known.DiscardUnknownFields();
    Require(known.ByteSizeLong() == spec_.ByteSizeLong(), "",
            "has fields that this coordinator does not know; upgrade it, or leave them unset");
    Require(!spec_.has_sweep() || spec_.name().find('$') == std::string::npos, "name",
            "is the whole sweep's, and its jobs are NAME-1, NAME-2 and so on; to label a job with "
            "its values, use `tags`, as in {lr: $LR}");
    Require(spec_.name().empty() || IsValidName(spec_.name()), "name",
            absl::StrCat("must be ", kNameRule, ", such as `", ToValidName(spec_.name(), "my-job"),
                         "`"));
    if (!first_ && spec_.has_sweep()) return FindSweepProblem(spec_);
    CheckProgram();
    CheckLaunch();
    CheckForUrls();
    CheckFiles();
    CheckData();
    CheckOtherJobs();
    CheckPrecision();
    CheckResources(spec_.resources());
    if (!first_) first_ = FindRequirementProblem(spec_);
    if (!first_) first_ = FindSchedulingProblem(spec_);
    CheckEnvironment();
    CheckKeyed("tags", spec_.tags());
    InRange("priority", spec_.priority(), -kMaxPriority, kMaxPriority);
    InRange("restarts", spec_.restarts(), 0, kMaxRestarts);
    const absl::Duration grace = FromProto(spec_.grace());
    Require(grace >= absl::ZeroDuration() && grace <= absl::Hours(24), "grace",
            "must be from 0s to 24h");
    return first_;
  }

 private:
  void Require(bool holds, std::string_view field, std::string_view problem) {
    if (!holds && !first_) first_ = {std::string(field), std::string(problem)};
  }

  void InRange(std::string_view field, int64_t value, int64_t min, int64_t max) {
    Require(min <= value && value <= max, field,
            absl::StrCat("must be from ", min, " to ", max, ", not ", value));
  }

  void CheckArgument(std::string_view field, std::string_view text) {
    Require(text.find('\0') == std::string_view::npos, field, "must not hold a NUL character");
    Require(text.size() <= kMaxArgumentBytes, field,
            "is longer than the limit of 100 KiB; put it in a file in the workdir");
  }

  void CheckProgram() {
    if (spec_.has_trainer()) return CheckTrainer();
    Require(!spec_.has_trainer_findings(), "trainer_findings", "is for the built-in trainer");
    CheckCommand("command", spec_.command(),
                 "is missing; give one, such as `command: python train.py`, or a `trainer:` block");
    if (!spec_.has_resume_command()) return;
    CheckCommand("resume_command", spec_.resume_command(),
                 "is empty; give one, such as `python train.py --resume`, or remove it");
  }

  void CheckCommand(std::string_view field, const v1::Command& command, std::string_view if_empty) {
    const bool has_shell = !absl::StripAsciiWhitespace(command.shell()).empty();
    const bool has_args = !command.args().empty() && !command.args(0).empty();
    Require(has_shell || has_args, field, if_empty);
    Require(command.shell().empty() || command.args().empty(), field,
            "must be a shell line or a list of arguments, not both");
    CheckArgument(field, command.shell());
    for (const std::string& argument : command.args()) CheckArgument(field, argument);
  }

  void CheckChoice(std::string_view field, const std::string& value,
                   const std::vector<std::string_view>& choices) {
    Require(value.empty() || std::ranges::count(choices, value) > 0, field,
            "must be " + Alternatives(choices));
  }

  void CheckLaunch() {
    CheckChoice("launch", spec_.launch(), kLaunchModes);
    CheckChoice("precision_guard", spec_.precision_guard(), kGuardModes);
    const v1::Resources& resources = spec_.resources();
    Require(spec_.launch() != "single" || (resources.nodes() <= 1 && resources.procs() <= 1),
            "launch", "is `single`, one process on one node; remove `resources.nodes` and `procs`");
    Require(spec_.launch() != "per-node" || !resources.uneven(), "resources.uneven",
            "does not go with `launch: per-node`, since launchers need equal nodes");
    CheckArgument("setup", spec_.setup());
    const std::string& image = spec_.image();
    Require(image.size() <= 1024 && !image.starts_with('-') && !image.starts_with('.') &&
                std::ranges::all_of(image, absl::ascii_isgraph),
            "image",
            "must be an image's name, such as pytorch/pytorch:latest, or the absolute path of a "
            ".sif file, in up to 1024 bytes");
    if (!spec_.has_trainer()) return;
    constexpr std::string_view kForCommands =
        "is for commands, not the built-in trainer; remove it";
    Require(StartsEachRank(spec_), "launch", kForCommands);
    Require(image.empty(), "image", kForCommands);
    Require(!spec_.has_resume_command(), "resume_command", kForCommands);
  }

  void CheckForUrls() {
    const auto check = [&](std::string_view field, std::string_view path) {
      if (const auto problem = ProblemWithUrl(field, path)) Require(false, field, *problem);
    };
    check("workdir", spec_.workdir().path());
    check("checkpoint_dir", spec_.checkpoint_dir());
    for (const std::string& path : spec_.outputs()) check("outputs", path);
    for (const std::string& path : spec_.mounts()) check("mounts", path);
    for (const v1::Input& input : spec_.inputs()) {
      check("inputs", input.path());
      check("inputs", input.source());
    }
  }

  void CheckAbsolute(std::string_view field, const std::string& path) {
    Require(path.starts_with('/') && path.size() <= 1024 && Printable(path) == path, field,
            absl::StrCat("must be absolute paths of up to 1024 bytes, not ", Quoted(path)));
  }

  void CheckData() {
    const std::string checkpoints = NormalizedPath(spec_.checkpoint_dir()).value_or(".");
    Require(spec_.checkpoint_dir().empty() || NormalizedCheckpointDir(spec_), "checkpoint_dir",
            "must be a folder inside the workdir, such as `out`, or the absolute path of one on a "
            "shared disk, such as `/shared/run1`");
    Require(spec_.mounts_size() <= kMaxPaths, "mounts", "has more than the limit of 64 paths");
    for (const std::string& path : spec_.mounts()) CheckAbsolute("mounts", path);
    Require(spec_.inputs_size() <= kMaxPaths, "inputs", "has more than the limit of 64 paths");
    if (first_) return;
    std::vector<std::string> taken;
    if (checkpoints != ".") taken.push_back(checkpoints);
    for (const v1::Input& input : spec_.inputs()) {
      const std::string& path = input.path();
      Require(IsSafePath(path), "inputs", "must appear inside the workdir, not at " + Quoted(path));
      Require(input.source().empty() ? IsDigest(input.tree()) : input.tree().empty(), "inputs",
              "need either a tree's digest or a source");
      if (!input.source().empty()) CheckAbsolute("inputs", input.source());
      for (const std::string& other : taken) {
        Require(!IsUnder(path, other) && !IsUnder(other, path), "inputs",
                absl::StrCat("has ", Quoted(path), ", which overlaps ", Quoted(other),
                             "; inputs must be apart from each other and from `checkpoint_dir`"));
      }
      taken.push_back(path);
    }
  }

  void CheckOtherJobs() {
    Require(spec_.after_size() <= kMaxSweepJobs, "after", "has more than the limit of 1000 jobs");

    Require(std::ranges::all_of(spec_.after(), IsValidName), "after",
            "must list jobs' ids or names");
    Require(spec_.resume_from().empty() || IsValidName(spec_.resume_from()), "resume_from",
            "must be a job's id or name");
  }

  void CheckTrainer() {
    if (!first_) first_ = FindTrainerProblem(spec_);
  }

  void CheckFiles() {
    const v1::Workdir& workdir = spec_.workdir();
    Require(workdir.tree().empty() || IsDigest(workdir.tree()), "workdir.tree", "must be a digest");
    Require(workdir.path().empty() || (workdir.path().starts_with('/') && workdir.tree().empty()),
            "workdir.path", "must be absolute, and not given together with a tree");
    CheckArgument("workdir.path", workdir.path());
    CheckLeftOut(workdir.left_out());
    Require(spec_.outputs_size() <= 1000, "outputs", "lists more than 1000 paths; list folders");
    for (const std::string& path : spec_.outputs()) {
      Require(NormalizedPath(path).has_value(), "outputs",
              absl::StrCat("must be relative paths inside the workdir, not ", Quoted(path)));
      Require(path.find('*') == std::string::npos, "outputs",
              absl::StrCat("takes files and folders, not patterns such as ", Quoted(path)));
    }
  }

  void CheckLeftOut(const TextMap& left_out) {
    size_t bytes = 0;
    for (const auto& [path, rule] : left_out) {
      bytes += path.size() + rule.size();
      Require(IsLeftOutEntry(path, rule), "workdir.left_out",
              "must have relative paths and their rules, each one line of at most 256 bytes");
    }
    Require(left_out.size() <= kMaxLeftOutEntries && bytes <= kMaxLeftOutBytes, "workdir.left_out",
            "is past the limit of 256 entries or 8 KiB");
  }

  void CheckPrecision() {
    std::set<std::string_view> seen;
    for (const std::string& name : spec_.precision()) {
      const std::optional<Precision> precision = ParsePrecision(name);
      Require(precision && Name(*precision) == name, "precision",
              absl::StrCat("must list bf16, fp16 or fp32, not ", Quoted(name)));
      Require(seen.insert(name).second, "precision",
              absl::StrCat("lists ", Quoted(name), " twice"));
    }
    CheckChoice("repick", spec_.repick(), kRepickModes);
  }

  void CheckResources(const v1::Resources& resources) {
    InRange("resources.gpus", resources.gpus(), 0, kMaxRanks);
    InRange("resources.procs", resources.procs(), 0, kMaxRanks);
    InRange("resources.nodes", resources.nodes(), 0, kMaxRanks);
    InRange("resources.cpus", resources.cpus(), 0, kMaxRanks);
    for (const auto& [field, bytes] : {std::pair("resources.memory", resources.memory_bytes()),
                                       {"resources.disk", resources.disk_bytes()},
                                       {"resources.gpu_memory", resources.gpu_memory_bytes()}}) {
      Require(bytes >= 0 && bytes <= kMaxBytesPerRank, field, "must be from 0 to 64 TiB");
    }
    Require(!resources.all_gpus() || resources.gpus() == 0, "resources.gpus",
            "must be a number or `all`, not both");
    const bool wants_gpus = resources.gpus() > 0 || resources.all_gpus();
    Require(!wants_gpus || resources.procs() == 0, "resources.procs",
            "is for CPU jobs; a GPU job has one rank per GPU, so remove it");
    constexpr std::string_view kNeedsGpus = "is for GPU jobs; set `resources.gpus`, or remove it";
    Require(wants_gpus || resources.gpu_memory_bytes() == 0, "resources.gpu_memory", kNeedsGpus);
    Require(wants_gpus || resources.vendors().empty(), "resources.vendors", kNeedsGpus);
    Require(wants_gpus || resources.arch().empty(), "resources.arch", kNeedsGpus);
    Require(wants_gpus || resources.models().empty(), "resources.models", kNeedsGpus);
    Require(wants_gpus || resources.exclude_models().empty(), "resources.exclude_models",
            kNeedsGpus);
    Require(wants_gpus || !resources.fp8(), "resources.fp8", kNeedsGpus);
    Require(wants_gpus || resources.mix_models().empty(), "resources.mix_models", kNeedsGpus);
    CheckChoice("resources.mix_models", resources.mix_models(), kMixModes);
    for (const std::string& name : resources.vendors()) {
      Require(ParseVendor(name).value_or(Vendor::kCpu) != Vendor::kCpu, "resources.vendors",
              absl::StrCat("must list nvidia, amd or intel, not ", Quoted(name)));
    }
    const int ranks = std::max(resources.gpus(), resources.procs());
    if (ranks > 0 && resources.nodes() > 0) {
      Require(ranks >= resources.nodes(), "resources.nodes",
              absl::StrCat("is more than the job's ", ranks,
                           " ranks; `gpus` and `procs` count over all nodes"));
      Require(resources.uneven() || ranks % resources.nodes() == 0, "resources.nodes",
              absl::StrCat("does not divide the job's ", ranks,
                           " ranks; change one of them, or set `resources.uneven: true`"));
    }
    CheckKeyed("resources.labels", resources.labels());
  }

  void CheckEnvironment() {
    Require(spec_.env_size() <= 1000, "env", "has more than the limit of 1000 variables");
    for (const auto& [name, value] : spec_.env()) {
      const std::string field = "env." + name.substr(0, 128);
      if (const auto problem = ProblemWithVariable(name)) Require(false, field, *problem);
      CheckArgument(field, value);
    }
    Require(spec_.secrets_size() <= 64, "secrets", "has more than the limit of 64 names");
    for (const std::string& name : spec_.secrets()) {
      // Not repeated in the message, since it may be the secret itself.
      if (const auto problem = ProblemWithVariable(name)) {
        Require(false, "secrets", "has an entry that " + *problem);
      }
      Require(!spec_.env().contains(name), "env." + name, "is in `secrets` too; keep one");
    }
  }

  void CheckKeyed(std::string_view field, const TextMap& map) {
    Require(map.size() <= 64, field, "has more than the limit of 64 entries");
    for (const auto& [key, value] : map) {
      const std::string entry = absl::StrCat(field, ".", key.substr(0, 128));
      Require(IsValidKey(key), entry, absl::StrCat("needs a key of ", kNameRule));
      Require(value.size() <= 256 && Printable(value) == value, entry,
              "must be one line of at most 256 bytes");
    }
  }

  const v1::JobSpec& spec_;
  std::optional<SpecProblem> first_;
};

}  // namespace

bool IsVariableName(std::string_view name) {
  return !name.empty() && name.size() <= 256 && !absl::ascii_isdigit(name.front()) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

std::optional<std::string> ProblemWithVariable(std::string_view name) {
  if (!IsVariableName(name)) return "is not a variable's name; use letters, digits and underscores";
  const bool guards_cards = name.starts_with("MUSTER_OWN_") || name.starts_with("MUSTER_SET_");
  if (!guards_cards && std::ranges::count(kReservedVariables, name) == 0) return std::nullopt;
  return "is set by Muster for each rank; remove it";
}

std::optional<std::string> NormalizedCheckpointDir(const v1::JobSpec& spec) {
  const std::string& path = spec.checkpoint_dir();
  const size_t slashes = std::min(path.find_first_not_of('/'), path.size());
  std::optional<std::string> normal = NormalizedPath(std::string_view(path).substr(slashes));
  if (!normal || *normal == ".") return std::nullopt;
  if (slashes == 0) return normal;
  if (path.size() > 1024 || Printable(path) != path) return std::nullopt;
  return "/" + *normal;
}

std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec) { return Checker(spec).Run(); }

}  // namespace muster
