#include "coordinator/core/scheduling/job_info.h"

#include <ranges>

#include "absl/strings/str_cat.h"
#include "common/jobs/launch.h"
#include "common/rpc/time.h"
#include "common/text/words.h"
#include "coordinator/core/jobs/accounting.h"

namespace muster {

bool Resumes(const JobRecord& job) {
  for (const AttemptRecord& attempt : job.attempts() | std::views::reverse) {
    if (attempt.resumption() == v1::RESUMPTION_UNSPECIFIED) continue;
    return attempt.resumption() != v1::RESUMPTION_STARTED_OVER;
  }
  const v1::JobSpec& spec = job.spec();
  return spec.has_trainer() || spec.has_resume_command() || !spec.checkpoint_dir().empty() ||
         !job.checkpoints().committed().empty();
}

std::string ResumeNote(const JobRecord& job) {
  const v1::JobSpec& spec = job.spec();
  if (Resumes(job)) {
    return absl::StrCat("if it is interrupted, it will resume ",
                        spec.has_resume_command()        ? "with its `resume_command`"
                        : !spec.checkpoint_dir().empty() ? "from its `checkpoint_dir`"
                                                         : "from its newest checkpoint");
  }
  return absl::StrCat("if it is interrupted, it will resume only if it ",
                      NeedsPythonHook(spec) ? "uses Trainer or Lightning, or " : "",
                      "loads what it saved; `--checkpoint-dir` or `--resume-command` says how");
}

std::vector<std::string> CacheableTreesOf(const v1::JobSpec& spec) {
  std::vector<std::string> trees = {spec.workdir().tree()};
  for (const v1::Input& input : spec.inputs()) trees.push_back(input.tree());
  std::erase(trees, "");
  return trees;
}

scheduler::JobInfo JobInfoOf(const JobRecord& job, absl::Time now) {
  const v1::JobSpec& spec = job.spec();
  const bool moves = RepickOf(spec) == Repick::kWhenBetter;
  scheduler::JobInfo info = {
      .priority = spec.priority(),
      .sequence = job.sequence(),
      .job_id = job.id(),
      .queue = std::string(QueueOf(spec)),
      .user = job.owner(),
      .waiting_since = job.has_submit_time() ? FromProto(job.submit_time()) : now,
      .fallback_after =
          spec.never_fall_back() ? absl::InfiniteDuration() : FromProto(spec.fallback_after()),
      .time_limit = spec.has_time_limit() ? FromProto(spec.time_limit()) : absl::InfiniteDuration(),
      .preemptible = IsPreemptible(spec),
      .resumes = Resumes(job),
      // Whoever asks to be moved is taken at their word, until a stop shows otherwise.
      .saves = spec.has_trainer() || moves,
      .moves = moves,
      .by_plain_user = job.by_plain_user()};
  if (spec.resources().min_gpus() > 0) {
    info.least_gpus = spec.resources().min_gpus();
    info.most_gpus = spec.resources().gpus();
  }
  for (const std::string& tree : CacheableTreesOf(spec)) {
    info.trees.push_back(scheduler::KeyOfTree(tree));
  }
  for (const AttemptRecord& attempt : job.attempts()) {
    if (attempt.outcome() == records::OUTCOME_UNSPECIFIED) break;
    const absl::Time held_until = HeldUntil(attempt, now);
    const absl::Time kept_until = attempt.outcome() == records::OUTCOME_FAILED
                                      ? held_until
                                      : std::min(KeptUntil(attempt, now), held_until);
    // Muster's own wrong choice must not cost the job its place.
    if (!IsUnsuited(attempt)) info.waiting_since = FromProto(attempt.end_time());
    info.ran += kept_until - FromProto(attempt.start_time());
    if (attempt.displaced() == records::OUTCOME_UNSPECIFIED) continue;
    info.interruptions += attempt.displaced() == records::OUTCOME_PREEMPTED ? 1 : 0;
    if (!attempt.has_run_time()) continue;
    // The trainer has nothing to save before its first step.
    info.saves = attempt.saved_on_signal() || spec.has_trainer();
    if (!attempt.saved_on_signal()) info.lost += held_until - kept_until;
  }
  info.waiting_since = std::min(info.waiting_since, now);
  return info;
}

std::string WhyDisplaced(scheduler::PreemptionReason grounds, const std::string& for_job,
                         const v1::Placement& next) {
  const auto preempted = [&](std::string_view why) {
    return absl::StrCat("preempted for job ", for_job, ", ", why);
  };
  switch (grounds) {
    case scheduler::PreemptionReason::kBackfill:
      return preempted("whose reserved devices it had been lent");
    case scheduler::PreemptionReason::kReclaim:
      return preempted("whose queue took back its guarantee");
    case scheduler::PreemptionReason::kPriority:
      return preempted("which has a higher priority");
    case scheduler::PreemptionReason::kTurn:
      return preempted("whose turn it is");
    case scheduler::PreemptionReason::kMove:
      return absl::StrCat("moved to ", next.nodes(0).hardware(), " on ", next.nodes(0).node(),
                          ", in ", next.precision());
    case scheduler::PreemptionReason::kGrow:
      break;
  }
  return absl::StrCat("stopped to grow to ", Count(next.world_size(), "GPU"));
}

}  // namespace muster
