#include "coordinator/core/nodes/bad_node_detector.h"

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/digest.h"
#include "common/rpc/serialize.h"
#include "common/rpc/time.h"
#include "coordinator/core/jobs/diagnosis.h"

namespace muster {
namespace {

constexpr int kFailuresToQuarantine = 3;
constexpr int kSuspicionsKept = 32;
constexpr size_t kWorksKept = 20'000;

// With the kind of hardware, since a script that needs newer cards says nothing against old ones.
std::string WorkDigest(const JobRecord& job) {
  v1::JobSpec spec = job.spec();
  spec.clear_name();
  spec.clear_tags();
  spec.clear_script_findings();
  const v1::Placement& placement = LastAttempt(job).placement();
  return DigestOf(
      absl::StrJoin({job.owner(), DigestOfSpec(std::move(spec)), placement.vendor(),
                     placement.precision(), absl::StrJoin(placement.native_precisions(), ",")},
                    " "));
}

// As the CUDA runtime and PyTorch word them. A disk's errors are not among them, since a shared
// mount gives those on any node.
bool IsMachineError(const v1::RootCause& cause) {
  constexpr std::string_view kSigns[] = {"uncorrectable ECC error",
                                         "uncorrectable NVLink error",
                                         "busy or unavailable",
                                         "system not yet initialized",
                                         "no CUDA-capable device",
                                         "No CUDA GPUs are available",
                                         "CUDA driver initialization failed",
                                         "CUDA unknown error",
                                         "Driver/library version mismatch"};
  // Not the output, in which a harmless warning may say the same.
  return std::ranges::any_of(
      kSigns, [&](std::string_view sign) { return absl::StrContains(cause.message(), sign); });
}

}  // namespace

std::string DigestOfSpec(v1::JobSpec spec) {
  if (spec.has_workdir()) spec.mutable_workdir()->clear_left_out();
  return DigestOf(SerializeDeterministically(spec));
}

BadNodeDetector::Work& BadNodeDetector::WorkOf(const std::string& digest) {
  if (works_.size() >= kWorksKept) {
    absl::erase_if(works_, [](const auto& entry) { return entry.second.failed_on.empty(); });
    if (works_.size() >= kWorksKept / 2) works_.clear();
  }
  return works_[digest];
}

void BadNodeDetector::Restore(const NodeRecord& node) {
  for (const records::Suspicion& suspicion : node.suspicions()) {
    Work& work = WorkOf(suspicion.work());
    work.is_unreliable |= !work.failed_on.empty() && work.failed_on != node.node().name();
    work.failed_on = node.node().name();
    if (suspicion.succeeded_on().empty()) continue;
    work.succeeded_on = suspicion.succeeded_on();
    work.success_attempt = suspicion.is_machine_error() ? INT32_MAX : suspicion.attempt();
  }
}

std::string SuspectOf(const JobRecord& job) {
  // These come from what the job asks of a healthy node.
  using enum CauseKind;
  constexpr CauseKind kJobsOwn[] = {kGpuMemory, kHostMemory, kMissingKernel, kEarlyExit, kPeerLost,
                                    kTimeLimit, kLaunch,     kPrecision,     kHook,      kBucket};
  const std::optional<v1::RootCause> cause = RootCauseOf(LastAttempt(job));
  if (LastAttempt(job).outcome() != records::OUTCOME_FAILED || !cause ||
      std::ranges::count(kJobsOwn, KindOf(*cause)) > 0) {
    return "";
  }
  return cause->node();
}

void BadNodeDetector::NoteFailure(const JobRecord& job, NodeRecord& suspect) {
  const std::string& name = suspect.node().name();
  const std::string digest = WorkDigest(job);
  Work& work = WorkOf(digest);
  work.is_unreliable |= !work.failed_on.empty() && work.failed_on != name;
  work.failed_on = name;
  auto& suspicions = *suspect.mutable_suspicions();
  if (std::ranges::count(suspicions, job.id(), &records::Suspicion::job_id) > 0) return;
  records::Suspicion& added = *suspicions.Add();
  added.set_job_id(job.id());
  added.set_work(digest);
  added.set_owner(job.owner());
  added.set_attempt(job.attempts_size());
  *added.mutable_start_time() = LastAttempt(job).start_time();
  added.set_is_machine_error(IsMachineError(LastAttempt(job).root_cause()));
  if (suspicions.size() > kSuspicionsKept) suspicions.erase(suspicions.begin());
}

std::string BadNodeDetector::NoteSuccess(const JobRecord& job) {
  Work& work = WorkOf(WorkDigest(job));
  const auto& nodes = LastAttempt(job).placement().nodes();
  if (std::ranges::count(nodes, work.failed_on, &v1::NodeShare::node) > 0)
    work.is_unreliable = true;
  if (job.attempts_size() <= work.success_attempt) {
    work.succeeded_on = nodes.begin()->node();
    work.success_attempt = job.attempts_size();
    work.success_start = FromProto(LastAttempt(job).start_time());
  }
  return work.is_unreliable ? "" : work.failed_on;
}

std::string BadNodeDetector::Judge(NodeRecord& node) const {
  std::vector<const records::Suspicion*> proven;
  int machine_errors = 0;
  absl::Time last_failure = absl::InfinitePast();
  absl::Time first_success = absl::InfiniteFuture();
  for (records::Suspicion& suspicion : *node.mutable_suspicions()) {
    if (const auto found = works_.find(suspicion.work()); found != works_.end()) {
      const Work& work = found->second;
      const bool counts =
          !work.is_unreliable && work.succeeded_on != node.node().name() &&
          (suspicion.is_machine_error() || work.success_attempt <= suspicion.attempt());
      suspicion.set_succeeded_on(counts ? work.succeeded_on : "");
      if (counts && !suspicion.has_success_time() &&
          work.success_start >= FromProto(suspicion.start_time())) {
        *suspicion.mutable_success_time() = ToProto(work.success_start);
      }
    }
    if (suspicion.succeeded_on().empty() || suspicion.attempt() == 0) continue;
    proven.push_back(&suspicion);
    machine_errors += suspicion.is_machine_error() ? 1 : 0;
    last_failure = std::max(last_failure, FromProto(suspicion.start_time()));
    if (suspicion.has_success_time()) {
      first_success = std::min(first_success, FromProto(suspicion.success_time()));
    }
  }
  const bool outlasted_a_success =
      std::ssize(proven) >= kFailuresToQuarantine && last_failure >= first_success;
  if (machine_errors < kFailuresToQuarantine && !outlasted_a_success) return "";
  return absl::StrCat(proven.size(),
                      " jobs in a row failed on it that succeed elsewhere; the last was ",
                      proven.back()->job_id());
}

}  // namespace muster
