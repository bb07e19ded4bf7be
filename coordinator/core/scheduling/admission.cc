#include "coordinator/core/scheduling/admission.h"

#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/jobs/explanation.h"
#include "common/jobs/launch.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/status/macros.h"
#include "common/text/names.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "common/text/words.h"
#include "common/training/options.h"
#include "coordinator/core/jobs/adaptation.h"
#include "coordinator/core/scheduling/hardware.h"
#include "coordinator/core/scheduling/software.h"
#include "coordinator/core/spec/read.h"
#include "coordinator/core/spec/trainer.h"
#include "coordinator/scheduler/explain/forecast.h"
#include "coordinator/scheduler/sharing/membership.h"

namespace muster {
namespace {

using scheduler::Fleet;
using scheduler::FleetView;

// On the known nodes, or on those that a pool could add.
bool CouldEverRun(const scheduler::Shape& shape, const Fleet& fleet,
                  const std::vector<scheduler::NodePool>& pools) {
  return FindPlacement(FleetView::Idle(fleet), shape) || FindPool(pools, shape) != nullptr;
}

void SetPrecision(v1::JobSpec& spec, const std::vector<std::string>& names) {
  spec.mutable_precision()->Assign(names.begin(), names.end());
}

// The most GPUs that any one node offers, in the best precision that any offers; 0 without GPUs.
int MostGpusOnOneNode(v1::JobSpec spec, const Fleet& fleet) {
  if (spec.precision().empty()) SetPrecision(spec, {"bf16", "fp16", "fp32"});
  scheduler::Shape shape = ShapeOf(spec);
  shape.nodes = 1;
  int most = 0;
  for (const auto& node : fleet.nodes()) most = std::max(most, static_cast<int>(node.gpus.size()));
  for (const Precision precision : std::vector(shape.precisions)) {
    shape.precisions = {precision};
    for (shape.gpus = most; shape.gpus > 0; --shape.gpus) {
      if (FindPlacement(FleetView::Idle(fleet), shape)) return shape.gpus;
    }
  }
  // With GPUs that do not suit, the job is refused with the reason, not moved to the CPU.
  return std::min(most, 1);
}

void FillInDefaults(Admitted& job, const Fleet& fleet,
                    const std::vector<scheduler::NodePool>& pools) {
  v1::JobSpec& spec = job.spec;
  spec.set_queue(std::string(QueueOf(spec)));
  if (spec.name().empty()) spec.set_name(DefaultName(spec));
  if (spec.repick().empty() && spec.has_trainer()) spec.set_repick(Name(Repick::kOnRestart));
  FillInKeyDefaults(spec);
  spec.set_checkpoint_dir(NormalizedCheckpointDir(spec.checkpoint_dir()).value_or(""));
  v1::Resources& resources = *spec.mutable_resources();
  if (LaunchModeOf(spec) == LaunchMode::kSingle) resources.set_nodes(1);
  if (resources.all_gpus()) {
    int gpus = MostGpusOnOneNode(spec, fleet);
    for (const scheduler::NodePool& pool : pools) {
      if (gpus == 0) gpus = MostGpusOnOneNode(spec, *pool.fleet);
    }
    resources.set_gpus(gpus * std::max(resources.nodes(), 1));
    resources.set_all_gpus(false);
  }
  if (!spec.precision().empty()) return;
  if (resources.gpus() == 0) return SetPrecision(spec, {"bf16", "fp32"});
  if (const auto workload = WorkloadOf(spec); workload && workload->config.overflows_in_fp16) {
    job.notes.push_back(
        absl::StrCat(workload->config.model_type,
                     " models are known to overflow in fp16, so it takes bf16 or else fp32"));
    return SetPrecision(spec, {"bf16", "fp32"});
  }
  v1::JobSpec in_fp32 = spec;
  SetPrecision(in_fp32, {"fp32"});
  SetPrecision(spec, {"bf16", "fp16"});
  if (!CouldEverRun(ShapeOf(spec), fleet, pools) && CouldEverRun(ShapeOf(in_fp32), fleet, pools)) {
    spec = std::move(in_fp32);
    job.notes.emplace_back("no set of GPUs here runs it in bf16 or fp16 natively, so it gets fp32");
  }
}

// Whether the job would have been given fp32 if the nodes' software and memory had suited it.
bool WouldFallToFp32(scheduler::Shape shape, const Fleet& fleet) {
  shape.software = {};
  shape.least_gpu_bytes = {};
  if (FindPlacement(FleetView::Idle(fleet), shape)) return false;
  shape.precisions = {Precision::kFp32};
  return FindPlacement(FleetView::Idle(fleet), shape).has_value();
}

absl::Status Refusal(const v1::JobSpec& spec, bool has_own_precision, const Fleet& fleet) {
  scheduler::Shape shape = ShapeOf(spec);
  if (!has_own_precision && WouldFallToFp32(shape, fleet)) {
    shape.precisions.push_back(Precision::kFp32);
  }
  v1::ErrorInfo info;
  info.set_reason(v1::ERROR_REASON_NO_CAPABLE_NODE);
  v1::Explanation& explanation = *info.mutable_explanation();
  explanation = Describe(Explain(FleetView::Idle(fleet), shape));
  if (spec.has_trainer() && shape.gpu_memory_bytes == 0 &&
      std::ranges::count(explanation.obstacles(), Name(ObstacleKind::kGpuMemory),
                         &v1::Obstacle::cause) > 0) {
    const v1::TrainerSpec& trainer = spec.trainer();
    const bool is_bound = trainer.has_memory() || trainer.has_micro_batch_size() ||
                          trainer.has_gradient_checkpointing() || trainer.has_shard_optimizer() ||
                          trainer.has_offload_optimizer();
    const bool is_qlora = trainer.method() == Name(Method::kQlora);
    explanation.set_hint(absl::StrCat("it would take less memory with ",
                                      is_bound ? "the memory options left to `memory: auto`, " : "",
                                      is_qlora ? "" : "`method: qlora`, ",
                                      "a shorter `sequence_length` or a smaller model"));
  }
  if (explanation.hint().empty()) {
    explanation.set_hint("if suitable nodes are coming, `--wait-for-hardware` queues it for them");
  }
  return ApiError(info, absl::StrCat("no node can run job ", Quoted(spec.name()), ": ",
                                     FormatExplanation(explanation)));
}

absl::Status CheckQueue(Admitted& job, const scheduler::Policy& policy) {
  const v1::JobSpec& spec = job.spec;
  const scheduler::QueueRules& rules = policy.RulesOf(spec.queue());
  const v1::Resources& resources = spec.resources();
  const int gpus = resources.min_gpus() > 0 ? resources.min_gpus() : resources.gpus();
  if (gpus > rules.max_per_user) {
    return InvalidField(
        {"queue", absl::StrCat("is ", spec.queue(), ", where one user may hold ",
                               Count(rules.max_per_user, "GPU"), ", and the job needs ", gpus,
                               "; ask for fewer, or see `muster queues`")});
  }
  if (spec.has_time_limit() && FromProto(spec.time_limit()) > rules.time_limit) {
    return InvalidField(
        {"time_limit", absl::StrCat("is over the ", FormatElapsed(rules.time_limit), " that queue ",
                                    spec.queue(), " allows; lower it, or use another queue")});
  }
  if (!spec.has_time_limit() && rules.time_limit < absl::InfiniteDuration()) {
    job.notes.push_back(absl::StrCat("queue ", spec.queue(), " stops jobs after ",
                                     FormatElapsed(rules.time_limit)));
  }
  if (spec.priority() > rules.max_priority) {
    job.notes.push_back(
        absl::StrCat("queue ", spec.queue(), " caps its priority at ", rules.max_priority));
  }
  return absl::OkStatus();
}

bool QueueAllows(const v1::JobSpec& spec, const scheduler::Shape& shape, bool preemptible,
                 const Fleet& fleet, const ClusterOptions& options) {
  const scheduler::JobInfo info = {.queue = spec.queue(), .preemptible = preemptible};
  return options.policy.queues.empty() || RulesAllow(fleet, options.policy, shape, info) ||
         std::ranges::any_of(options.pools, [&](const scheduler::NodePool& pool) {
           return RulesAllow(*pool.fleet, options.policy, WithoutSoftware(shape), info);
         });
}

// For a job that some hardware could run.
absl::Status CheckRules(const v1::JobSpec& spec, const scheduler::Shape& shape, const Fleet& fleet,
                        const ClusterOptions& options) {
  const auto is_allowed = [&](bool preemptible) {
    return QueueAllows(spec, shape, preemptible, fleet, options);
  };
  const std::string gpus = absl::StrCat(Count(shape.gpus, "GPU"), " of any model that suits it");
  if (!is_allowed(/*preemptible=*/true)) {
    return InvalidField({"queue", absl::StrCat("is ", spec.queue(), ", which may never hold ", gpus,
                                               "; ask for fewer, or see `muster queues`")});
  }
  if (IsPreemptible(spec) || is_allowed(/*preemptible=*/false)) {
    return absl::OkStatus();
  }
  return InvalidField(
      {"preemptible",
       absl::StrCat("may be false only within a guarantee, and queue ", spec.queue(),
                    " is not guaranteed ", gpus, "; leave it out, or see `muster queues`")});
}

}  // namespace

bool MayEverRun(const v1::JobSpec& spec, const Fleet& fleet, const ClusterOptions& options) {
  const scheduler::Shape shape = ShapeOf(spec);
  return CouldEverRun(shape, fleet, options.pools) &&
         QueueAllows(spec, shape, IsPreemptible(spec), fleet, options);
}

std::string DefaultName(const v1::JobSpec& spec) {
  if (spec.has_trainer()) return "trainer";
  std::vector<std::string> words(spec.command().args().begin(), spec.command().args().end());
  if (words.empty()) {
    words = absl::StrSplit(spec.command().shell(), absl::ByAnyChar(" \t\n"), absl::SkipEmpty());
  }
  const auto script = std::ranges::find_if(words, [](const std::string& word) {
    return (word.ends_with(".py") || word.ends_with(".sh")) && word.find(' ') == std::string::npos;
  });
  const std::filesystem::path path = script != words.end() ? *script : words.front();
  return ToValidName(path.stem().native().substr(0, 40), "job");
}

absl::Status InvalidField(const SpecProblem& problem) {
  const std::string subject =
      problem.field.empty() ? "the job" : absl::StrCat("`", Printable(problem.field), "`");
  return ApiError(v1::ERROR_REASON_INVALID_JOB, absl::StrCat(subject, " ", problem.problem));
}

absl::Status CheckSpec(const v1::JobSpec& spec) {
  const std::optional<SpecProblem> found = FindProblem(spec);
  return found ? InvalidField(*found) : absl::OkStatus();
}

absl::StatusOr<std::vector<std::string>> ChooseQueue(JobRecord& job,
                                                     const scheduler::Policy& policy) {
  v1::JobSpec& spec = *job.mutable_spec();
  const bool is_admin = !job.by_plain_user();
  const std::vector<std::string> open = QueuesOpenTo(policy, job.owner(), is_admin);
  if (open.empty()) {
    return absl::PermissionDeniedError(
        absl::StrCat("no queue is open to ", job.owner(),
                     "; ask the operator to add that name to the `members` of one"));
  }
  std::vector<std::string> notes;
  const std::string usual = DefaultQueueOf(policy, job.owner(), is_admin);
  // Unless it is listed, `default` stands for the user's own.
  const bool is_listed = policy.queues.contains(spec.queue());
  if (spec.queue().empty() || (spec.queue() == scheduler::kDefaultQueue && !is_listed)) {
    spec.set_queue(usual);
    if (usual != scheduler::kDefaultQueue) {
      notes.push_back(absl::StrCat("it goes to your default queue, ", usual,
                                   open.size() > 1 ? "; `--queue` names another" : ""));
    }
  } else if (!is_listed) {
    return InvalidField({"queue", absl::StrCat("names ", Quoted(spec.queue()),
                                               ", which this cluster lacks; the nearest is `",
                                               Nearest(spec.queue(), {open.begin(), open.end()}),
                                               "`, and `muster queues` lists all")});
  } else if (std::ranges::count(open, spec.queue()) == 0) {
    return absl::PermissionDeniedError(
        absl::StrCat(job.owner(), " is no member of queue ", spec.queue(), "; use `--queue ", usual,
                     "`, or ask the operator to add that name to its `members`"));
  }
  const scheduler::Priority priority =
      policy.RulesOf(spec.queue()).PriorityOf(spec.priority(), job.by_plain_user());
  if (priority.own > priority.shared) {
    notes.push_back(
        absl::StrCat("its priority counts only among your own jobs, and as 0 against "
                     "other users', since queue ",
                     spec.queue(), " sets no `max_priority`"));
  }
  const bool is_guaranteed =
      !policy.queues.empty() && (spec.resources().gpus() > 0 || spec.resources().all_gpus());
  if (!IsPreemptible(spec) && !is_admin && !is_guaranteed) {
    notes.push_back(
        absl::StrCat("no guarantee covers it, so despite `preemptible: false` it gives way to an "
                     "admin's higher priority",
                     policy.queues.empty() ? "" : " and to other queues' guarantees"));
  }
  return notes;
}

absl::StatusOr<Admitted> Admit(v1::JobSpec spec, const Fleet& fleet, const ClusterOptions& options,
                               bool wait_for_hardware) {
  const v1::ScriptFindings inherited = std::exchange(*spec.mutable_script_findings(), {});
  spec.mutable_script_findings()->set_default_launch(spec.launch().empty() && !spec.has_trainer());
  spec.mutable_script_findings()->set_default_precision(spec.precision().empty() ||
                                                        inherited.default_precision());
  if (spec.launch().empty()) spec.set_launch(DefaultLaunch(spec));
  RETURN_IF_ERROR(CheckSpec(spec));
  const bool has_own_precision = !spec.precision().empty();
  Admitted job = {.spec = std::move(spec)};
  FillInDefaults(job, fleet, options.pools);
  RETURN_IF_ERROR(CheckQueue(job, options.policy));
  Readapt(job.spec, inherited,
          [&](const v1::JobSpec& next) { return MayEverRun(next, fleet, options); });
  for (const v1::Finding& known : job.spec.script_findings().findings()) {
    job.notes.push_back(
        absl::StrCat("in job ", known.job_id(), ", ", known.evidence(), "; ", known.action()));
  }
  const scheduler::Shape shape = ShapeOf(job.spec);
  const bool fits = FindPlacement(FleetView::Idle(fleet), shape).has_value();
  const scheduler::NodePool* pool = fits ? nullptr : FindPool(options.pools, shape);
  if (pool != nullptr) {
    job.notes.push_back(
        absl::StrCat("no node can run it yet, so it waits for pool ", pool->name, " to grow"));
  } else if (!fits) {
    if (!wait_for_hardware) return Refusal(job.spec, has_own_precision, fleet);
    job.notes.emplace_back("no known node can run it, so it waits for one to join");
  }
  if (fits || pool != nullptr) RETURN_IF_ERROR(CheckRules(job.spec, shape, fleet, options));
  if (const auto& found = job.spec.trainer_findings();
      found.steps() > 0 && !job.spec.trainer().has_steps()) {
    job.notes.push_back(absl::StrCat("its epochs come to ", found.steps_estimated() ? "about " : "",
                                     Count(found.steps(), "step")));
  }
  if (job.spec.resources().gpus() == 0 &&
      std::ranges::any_of(fleet.nodes(), [](const auto& node) { return !node.gpus.empty(); })) {
    job.notes.emplace_back(
        "this job runs on CPUs; the cluster has GPUs, which `--gpus N` asks for");
  }
  return job;
}

}  // namespace muster
