#include "coordinator/core/jobs/buckets.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/bucket_url.h"
#include "common/jobs/root_cause.h"

namespace muster {
namespace {

using Versions = google::protobuf::RepeatedField<uint64_t>;

// The URL of the first input that differs; empty if none does.
std::string ChangedInput(const v1::JobSpec& spec, const Versions& before, const Versions& now) {
  int index = 0;
  for (const v1::Input& input : spec.inputs()) {
    if (input.url().empty()) continue;
    if (index >= std::min(before.size(), now.size()) || before[index] != now[index])
      return input.url();
    ++index;
  }
  return "";
}

}  // namespace

void AddBucketOrders(const JobRecord& job, int node_index, v1::Assignment& assignment) {
  if (job.spec().outputs_to().empty()) return;
  // Once there is work to lose, an outage must not keep the job from going on.
  const bool has_run = std::ranges::any_of(job.attempts(), &AttemptRecord::has_run_time);
  assignment.set_checks_outputs_to(node_index == 0 && !has_run);
  const AttemptRecord& attempt = LastAttempt(job);
  assignment.set_exports_results(IsExporting(attempt) &&
                                 attempt.export_record().node_index() == node_index);
}

std::optional<v1::RootCause> TakeInputVersions(JobRecord& job, int node_index,
                                               const v1::AttemptReport& report) {
  AttemptRecord& attempt = LastAttempt(job);
  // In any phase: an agent that was restarted prepares again, and may then start at once.
  const Versions& seen = report.input_versions();
  if (seen.empty() || attempt.stop() != v1::STOP_MODE_UNSPECIFIED) return std::nullopt;
  const auto first = std::ranges::find_if(job.attempts(), &AttemptRecord::started);
  if (first != job.attempts().end()) {
    const std::string url = ChangedInput(job.spec(), first->input_versions(), seen);
    if (!url.empty()) {
      job.set_input_changed(true);
      return MakeCause(
          CauseKind::kBucket,
          absl::StrCat("the input ", url, " has changed since attempt ",
                       first - job.attempts().begin() + 1, " started with it"),
          absl::StrCat("`muster resubmit ", job.id(),
                       " --resume` goes on from what the job saved, with the data as it is now"));
    }
  }
  if (attempt.input_versions().empty()) *attempt.mutable_input_versions() = seen;
  const std::string url = ChangedInput(job.spec(), attempt.input_versions(), seen);
  if (url.empty()) return std::nullopt;
  return MakeCause(CauseKind::kBucket,
                   absl::StrCat("the input ", url, " changed while the job's nodes read it, so ",
                                NodeOf(attempt, node_index), " has other data than the rest"),
                   "submit the job again once nothing writes there");
}

bool TakeExportReport(AttemptRecord& attempt, int node_index, const v1::AttemptReport& report) {
  if (!IsExporting(attempt) || attempt.export_record().node_index() != node_index ||
      !report.has_export_report()) {
    return false;
  }
  attempt.mutable_export_record()->mutable_report()->set_error(
      Printable(report.export_report().error().substr(0, 1000)));
  return true;
}

bool IsExporting(const AttemptRecord& attempt) {
  return attempt.has_export_record() && !attempt.export_record().has_report() &&
         attempt.outcome() == records::OUTCOME_UNSPECIFIED;
}

bool IsLastExporter(const AttemptRecord& attempt, int node_index) {
  return IsExporting(attempt) && attempt.export_record().node_index() == node_index &&
         std::ranges::count(attempt.parts(), false, &PartRecord::abandoned) == 1;
}

bool AwaitExport(JobRecord& job) {
  if (job.spec().outputs_to().empty()) return false;
  AttemptRecord& attempt = LastAttempt(job);
  records::ExportRecord& record = *attempt.mutable_export_record();
  const auto part = std::ranges::find(attempt.parts(), false, &PartRecord::abandoned);
  if (record.has_report() || job.stop_requested() || part == attempt.parts().end()) return false;
  record.set_node_index(static_cast<int>(part - attempt.parts().begin()));
  return true;
}

std::optional<v1::RootCause> FailureOfExport(const JobRecord& job) {
  if (job.spec().outputs_to().empty() || !DeliveredTo(job).empty()) return std::nullopt;
  const AttemptRecord& attempt = LastAttempt(job);
  const records::ExportRecord& record = attempt.export_record();
  const std::string why = record.has_report() ? record.report().error()
                          : job.stop_requested()
                              ? "it was stopped"
                              : absl::StrCat("node ", NodeOf(attempt, record.node_index()),
                                             " was lost, or made no progress");
  // It names no node, so that none is suspected.
  return MakeCause(CauseKind::kBucket,
                   absl::StrCat("its ranks succeeded, but its results were not delivered to ",
                                ResultsUrlOf(job.spec(), job.id()).ToString(), ": ", why),
                   absl::StrCat("nothing is lost: `muster fetch ", job.id(), "` brings them"));
}

std::string DeliveredTo(const JobRecord& job) {
  if (job.attempts().empty()) return "";
  const records::ExportRecord& record = LastAttempt(job).export_record();
  if (!record.has_report() || !record.report().error().empty()) return "";
  return ResultsUrlOf(job.spec(), job.id()).ToString();
}

}  // namespace muster
