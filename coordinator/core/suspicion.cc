#include "coordinator/core/suspicion.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/digest.h"
#include "coordinator/core/diagnosis.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace muster {
namespace {

constexpr int kJobsToConvict = 3;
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

}  // namespace

std::string DigestOfSpec(v1::JobSpec spec) {
  if (spec.has_workdir()) spec.mutable_workdir()->clear_left_out();
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream stream(&bytes);
    google::protobuf::io::CodedOutputStream coded(&stream);
    coded.SetSerializationDeterministic(true);
    spec.SerializeToCodedStream(&coded);
  }
  return DigestOf(bytes);
}

Suspicions::Work& Suspicions::WorkOf(const std::string& digest) {
  if (works_.size() >= kWorksKept) {
    absl::erase_if(works_, [](const auto& entry) { return entry.second.failed_on.empty(); });
    if (works_.size() >= kWorksKept / 2) works_.clear();
  }
  return works_[digest];
}

void Suspicions::Restore(const NodeRecord& node) {
  for (const records::Suspicion& suspicion : node.suspicions()) {
    Work& work = WorkOf(suspicion.work());
    work.is_unreliable |= !work.failed_on.empty() && work.failed_on != node.node().name();
    work.failed_on = node.node().name();
    work.succeeded_on = suspicion.succeeded_on();
  }
}

std::string Suspicions::SuspectOf(const JobRecord& job) {
  // These come from what the job asks of a healthy node.
  constexpr std::string_view kJobsOwn[] = {"gpu_memory", "host_memory", "missing_kernel",
                                           "early_exit", "peer_lost",   "time_limit",
                                           "launch",     "precision",   "hook"};
  const std::optional<v1::RootCause> cause = RootCauseOf(LastAttempt(job));
  if (LastAttempt(job).outcome() != records::OUTCOME_FAILED || !cause ||
      std::ranges::count(kJobsOwn, cause->kind()) > 0) {
    return "";
  }
  return cause->node();
}

void Suspicions::NoteFailure(const JobRecord& job, NodeRecord& suspect) {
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
  added.set_reason(LastAttempt(job).root_cause().message());
  if (suspicions.size() > kSuspicionsKept) suspicions.erase(suspicions.begin());
}

std::string Suspicions::NoteSuccess(const JobRecord& job) {
  Work& work = WorkOf(WorkDigest(job));
  const auto& nodes = LastAttempt(job).placement().nodes();
  if (std::ranges::count(nodes, work.failed_on, &v1::NodeShare::node) > 0)
    work.is_unreliable = true;
  work.succeeded_on = nodes.begin()->node();
  return work.is_unreliable ? "" : work.failed_on;
}

std::string Suspicions::Judge(NodeRecord& node) const {
  std::vector<const records::Suspicion*> proven;
  for (records::Suspicion& suspicion : *node.mutable_suspicions()) {
    if (const auto found = works_.find(suspicion.work()); found != works_.end()) {
      const Work& work = found->second;
      const bool counts = !work.is_unreliable && work.succeeded_on != node.node().name();
      suspicion.set_succeeded_on(counts ? work.succeeded_on : "");
    }
    if (!suspicion.succeeded_on().empty()) proven.push_back(&suspicion);
  }
  if (std::ssize(proven) < kJobsToConvict) return "";
  return absl::StrCat(proven.size(),
                      " jobs in a row failed on it that succeed elsewhere; the last, ",
                      proven.back()->job_id(), ", because ", proven.back()->reason());
}

}  // namespace muster
