#include "coordinator/core/spec/validate.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/config/yaml.h"
#include "common/files/tree.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/launch.h"
#include "common/text/printable.h"
#include "coordinator/core/spec/keys.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/trainer.h"

namespace muster {
namespace {

constexpr std::string_view kForCommands = "is for commands, not the built-in trainer; remove it";

bool HasProgram(const v1::Command& command) {
  return !absl::StripAsciiWhitespace(command.shell()).empty() ||
         (!command.args().empty() && !command.args(0).empty());
}

// The rules across keys, for a spec whose values are each valid alone.
class RelationChecker {
 public:
  explicit RelationChecker(const v1::JobSpec& spec) : spec_(spec), resources_(spec.resources()) {}

  std::optional<SpecProblem> Run() {
    CheckProgram();
    CheckKindOfJob();
    CheckLaunch();
    CheckRanks();
    CheckElasticSize();
    CheckInputs();
    CheckBucketKeys();
    for (const std::string& name : spec_.secrets()) {
      Require(!spec_.env().contains(name), "env." + name, "is in `secrets` too; keep one");
    }
    return first_;
  }

 private:
  void Require(bool holds, std::string_view field, std::string_view problem) {
    if (!holds && !first_) first_ = {std::string(field), std::string(problem)};
  }

  void CheckProgram() {
    if (spec_.has_trainer()) {
      first_ = FindTrainerProblem(spec_);
      return Require(StartsEachRank(spec_), "launch", kForCommands);
    }
    Require(!spec_.has_trainer_findings(), "trainer_findings", "is for the built-in trainer");
    Require(HasProgram(spec_.command()), "command",
            "is missing; give one, such as `command: python train.py`, or a `trainer:` block");
    Require(!spec_.has_resume_command() || HasProgram(spec_.resume_command()), "resume_command",
            "is empty; give one, such as `python train.py --resume`, or remove it");
    Require(spec_.image().empty() || spec_.python_env().empty() || NamesPythonByPath(spec_),
            "python_env", "must be a path in the `image`, since a name means the node's");
  }

  void CheckKindOfJob() {
    Require(!resources_.all_gpus() || resources_.gpus() == 0, "resources.gpus",
            "must be a number or `all`, not both");
    const bool wants_gpus = resources_.gpus() > 0 || resources_.all_gpus();
    Require(!wants_gpus || resources_.procs() == 0, "resources.procs",
            "is for CPU jobs; a GPU job has one rank per GPU, so remove it");
    ForEachKey(spec_, [&](const std::string& path, const SpecKey& key, const auto& block) {
      if (key.rules.only_for() == v1::JOB_KIND_UNSPECIFIED || !key.IsSetIn(block)) return;
      if (key.rules.only_for() == v1::JOB_KIND_GPU) {
        Require(wants_gpus, path, "is for GPU jobs; set `resources.gpus`, or remove it");
      } else {
        Require(!spec_.has_trainer(), path, kForCommands);
      }
    });
  }

  void CheckLaunch() {
    Require(LaunchModeOf(spec_) != LaunchMode::kSingle ||
                (resources_.nodes() <= 1 && resources_.procs() <= 1),
            "launch", "is `single`, one process on one node; remove `resources.nodes` and `procs`");
    Require(LaunchModeOf(spec_) != LaunchMode::kPerNode || !resources_.uneven(), "resources.uneven",
            "does not go with `launch: per-node`, since launchers need equal nodes");
  }

  void CheckRanks() {
    const int ranks = std::max(resources_.gpus(), resources_.procs());
    if (ranks == 0) return;
    Require(ranks >= resources_.nodes(), "resources.nodes",
            absl::StrCat("is more than the job's ", ranks,
                         " ranks; `gpus` and `procs` count over all nodes"));
    RequireEqualNodes(ranks, absl::StrCat("the job's ", ranks, " ranks"));
  }

  void CheckElasticSize() {
    const int min = resources_.min_gpus();
    const int max = resources_.gpus();
    if (min == 0) return;
    Require(min > 0 && min <= max, "resources.gpus",
            absl::StrCat("has a `min` of ", min, ", which must be from 1 to its `max` of ", max));
    Require(LaunchModeOf(spec_) != LaunchMode::kSingle || min == max, "launch",
            "is `single`, one process that cannot change its size; give `resources.gpus` as one "
            "number");
    Require(
        resources_.nodes() <= min, "resources.nodes",
        absl::StrCat("is more than the `min` of ", min, " GPUs; raise that, or remove `nodes`"));
    RequireEqualNodes(min, absl::StrCat("the `min` of ", min, " GPUs"));
  }

  void RequireEqualNodes(int ranks, std::string_view in_words) {
    Require(resources_.nodes() == 0 || resources_.uneven() || ranks % resources_.nodes() == 0,
            "resources.nodes",
            absl::StrCat("does not divide ", in_words,
                         "; change one of them, or set `resources.uneven: true`"));
  }

  void CheckInputs() {
    const std::string checkpoints = NormalizedPath(spec_.checkpoint_dir()).value_or(".");
    std::vector<std::string> taken;
    if (checkpoints != ".") taken.push_back(checkpoints);
    for (const v1::Input& input : spec_.inputs()) {
      const std::string& path = input.path();
      for (const std::string& other : taken) {
        Require(!IsUnder(path, other) && !IsUnder(other, path), "inputs",
                absl::StrCat("has ", Quoted(path), ", which overlaps ", Quoted(other),
                             "; inputs must be apart from each other and from `checkpoint_dir`"));
      }
      taken.push_back(path);
    }
  }

  // Else the job would fail only once it has waited its turn.
  void CheckBucketKeys() {
    const auto has = [&](const char* name) {
      return spec_.env().contains(name) || std::ranges::count(spec_.secrets(), name) > 0;
    };
    const bool has_id = has("AWS_ACCESS_KEY_ID");
    const bool has_secret = has("AWS_SECRET_ACCESS_KEY");
    constexpr std::string_view kFix =
        "store AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with `muster secret set`, and list both "
        "under `secrets`";
    Require(spec_.outputs_to().empty() || (has_id && has_secret), "outputs_to",
            absl::StrCat("needs your keys to the bucket; ", kFix));
    Require(!HasBucketInputs(spec_) || has_id == has_secret, "inputs",
            absl::StrCat("has a bucket, for which the job has only half a key; ", kFix));
  }

  const v1::JobSpec& spec_;
  const v1::Resources& resources_;
  std::optional<SpecProblem> first_;
};

}  // namespace

std::optional<SpecProblem> FindProblem(const v1::JobSpec& spec) {
  if (std::cmp_greater(spec.ByteSizeLong(), config::kMaxFileBytes)) {
    return {{"", "is larger than the limit of " + FormatBytes(config::kMaxFileBytes)}};
  }
  v1::JobSpec known = spec;
  known.DiscardUnknownFields();
  if (known.ByteSizeLong() != spec.ByteSizeLong()) {
    return {
        {"", "has fields that this coordinator does not know; upgrade it, or leave them unset"}};
  }
  if (spec.has_sweep()) {
    if (!absl::StrContains(spec.name(), '$')) return FindSweepProblem(spec);
    return {{"name",
             "is the whole sweep's, and its jobs are NAME-1, NAME-2 and so on; to label a job with "
             "its values, use `tags`, as in {lr: $LR}"}};
  }
  // On the copy, since a map that is read by reflection keeps its entries twice from then on.
  if (auto problem = FindValueProblem(known)) return problem;
  return RelationChecker(known).Run();
}

}  // namespace muster
