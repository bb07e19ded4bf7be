#include "coordinator/services/jobs/job_streams.h"

#include <fcntl.h>
#include "absl/strings/str_cat.h"
#include "common/jobs/events.h"
#include "common/jobs/launch.h"
#include "common/jobs/states.h"
#include "common/rpc/errors.h"
#include "common/text/words.h"
#include "coordinator/blobs/job_files.h"
#include "coordinator/core/scheduling/hardware.h"
#include "google/protobuf/util/message_differencer.h"

namespace muster {
namespace {

constexpr int64_t kResponseBytes = 512 * kKiB;

absl::Status CheckLogRequest(const JobRecord& job, const v1::ReadLogsRequest& request) {
  const int ranks = ShapeOf(job.spec()).ranks();
  if (request.rank() < 0 || request.rank() >= ranks) {
    return InvalidRequest(absl::StrCat("job ", job.id(), " has no rank ", request.rank(),
                                       "; it has ", Count(ranks, "rank"), ", counted from 0"));
  }
  if (!StartsEachRank(job.spec()) && !job.attempts().empty()) {
    const int each = LastAttempt(job).placement().nodes(0).ranks();
    if (request.rank() % each != 0) {
      return InvalidRequest(absl::StrCat(
          "job ", job.id(), " has one process on each node, so that output is under rank ",
          request.rank() / each * each));
    }
  }
  for (const v1::LogPosition& position : request.after()) {
    if (position.attempt() >= 1 && position.attempt() <= job.attempts_size()) continue;
    return InvalidRequest("`after` names an attempt that never was");
  }
  return absl::OkStatus();
}

absl::Status SendAvailable(LogReader& reader, const v1::ReadLogsRequest& request,
                           grpc::ServerWriter<v1::ReadLogsResponse>& writer) {
  const std::optional<int> rank = request.has_rank() ? std::optional(request.rank()) : std::nullopt;
  for (;;) {
    v1::ReadLogsResponse response;
    absl::Status status = reader.Read(rank, kResponseBytes, response);
    if (response.chunks().empty()) return status;
    if (!writer.Write(response)) return absl::CancelledError();
  }
}

// Adds a sample for the line if it has numbers. `step` is the last one seen.
void AddSample(std::string_view line, int attempt, int64_t& step,
               v1::ReadMetricsResponse& response) {
  std::optional<Event> event = line.size() <= kMaxEventBytes ? ParseEvent(line) : std::nullopt;
  if (!event) return;
  step = event->step.value_or(step);
  std::erase_if(event->metrics,
                [](const auto& metric) { return metric.first.size() > kMaxMetricNameBytes; });
  if (event->metrics.empty()) return;
  v1::MetricSample& sample = *response.add_samples();
  sample.set_attempt(attempt);
  sample.set_step(step);
  sample.mutable_values()->insert(event->metrics.begin(), event->metrics.end());
}

absl::Status SendMetrics(const fs::path& events, int attempt,
                         grpc::ServerWriter<v1::ReadMetricsResponse>& writer) {
  const int64_t size = FileSize(events);
  if (size == 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const Fd file, OpenFile(events, O_RDONLY));
  int64_t step = 0;
  std::string unfinished;
  for (int64_t offset = 0; offset < size; offset += kResponseBytes) {
    ASSIGN_OR_RETURN(const std::string data,
                     ReadAt(file, offset, std::min(kResponseBytes, size - offset), events));
    const std::string text = unfinished + data + (offset + kResponseBytes >= size ? "\n" : "");
    std::vector<std::string_view> lines = absl::StrSplit(text, '\n');
    unfinished = lines.back().substr(0, kMaxEventBytes + 1);
    lines.pop_back();
    v1::ReadMetricsResponse response;
    for (const std::string_view line : lines) AddSample(line, attempt, step, response);
    if (!response.samples().empty() && !writer.Write(response)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status AwaitChange(JobSignals::Subscription& subscription, const grpc::ServerContext& call,
                         int attempts, absl::Time deadline) {
  // Each look at a job costs as much as all of its attempts, so one with many gets fewer looks.
  constexpr int kFewAttempts = 20;
  if (attempts > kFewAttempts) absl::SleepFor(attempts * absl::Microseconds(500));
  if (!subscription.Wait(std::min(absl::Seconds(1), deadline - absl::Now()))) {
    return absl::UnavailableError("the coordinator is stopping");
  }
  return call.IsCancelled() ? absl::CancelledError() : absl::OkStatus();
}

absl::Status WatchJob(const Backend& backend, const grpc::ServerContext& call,
                      const v1::WatchJobRequest& request,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  const Credential caller = backend.credentials.CallerOf(call);
  ASSIGN_OR_RETURN(const JobRecord found, backend.FindJob(request.job(), caller.name));
  JobSignals::Subscription subscription(backend.signals, found.id(), JobSignals::Topic::kState);
  for (v1::WatchJobResponse sent;;) {
    ASSIGN_OR_RETURN(v1::Job job, backend.ViewJob(caller, found.id()));
    if (!google::protobuf::util::MessageDifferencer::Equals(job, sent.job())) {
      *sent.mutable_job() = std::move(job);
      if (!writer.Write(sent)) return absl::CancelledError();
    }
    if (HasEnded(sent.job())) return absl::OkStatus();
    RETURN_IF_ERROR(AwaitChange(subscription, call, sent.job().attempts_size()));
  }
}

absl::Status ReadLogs(const Backend& backend, const grpc::ServerContext& call,
                      const v1::ReadLogsRequest& request,
                      grpc::ServerWriter<v1::ReadLogsResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord found, backend.FindOwnJob(backend.credentials.CallerOf(call),
                                                             request.job(), "read the output of"));
  RETURN_IF_ERROR(CheckLogRequest(found, request));
  RETURN_IF_ERROR(backend.logs.Fetch(found.id()));
  JobSignals::Subscription subscription(backend.signals, found.id(),
                                        JobSignals::Topic::kStateAndLogs);
  std::optional<LogReader> reader;
  for (int attempt = 0;;) {
    // Read before the logs: whatever has ended by now has all of its output stored.
    ASSIGN_OR_RETURN(const JobRecord job, backend.FindJob(found.id()));
    if (reader) RETURN_IF_ERROR(SendAvailable(*reader, request, writer));
    while (attempt < job.attempts_size()) {
      v1::Placement placement = job.attempts(attempt++).placement();
      if (!StartsEachRank(job.spec()) && placement.nodes_size() == 1) placement.set_world_size(1);
      reader.emplace(backend.logs, job.id(), attempt, placement);
      for (const v1::LogPosition& position : request.after()) {
        if (position.attempt() == attempt) RETURN_IF_ERROR(reader->Seek(position));
      }
      RETURN_IF_ERROR(SendAvailable(*reader, request, writer));
    }
    if (!request.follow() || IsFinal(job)) return absl::OkStatus();
    RETURN_IF_ERROR(AwaitChange(subscription, call, job.attempts_size()));
  }
}

absl::Status ReadMetrics(const Backend& backend, const Credential& caller,
                         const v1::ReadMetricsRequest& request,
                         grpc::ServerWriter<v1::ReadMetricsResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord job,
                   backend.FindOwnJob(caller, request.job(), "read the metrics of"));
  RETURN_IF_ERROR(backend.logs.Fetch(job.id()));
  for (int attempt = 1; attempt <= job.attempts_size(); ++attempt) {
    for (int node = 0; node < job.attempts(attempt - 1).parts_size(); ++node) {
      RETURN_IF_ERROR(SendMetrics(backend.logs.EventsOf(job.id(), attempt, node), attempt, writer));
    }
  }
  return absl::OkStatus();
}

absl::Status ListJobFiles(const Backend& backend, const Credential& caller,
                          const v1::ListJobFilesRequest& request,
                          grpc::ServerWriter<v1::ListJobFilesResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord job, backend.FindOwnJob(caller, request.job(), "fetch"));
  ASSIGN_OR_RETURN(const Tree files,
                   FilesOf(job, {request.attempt(), request.all()}, backend.blobs));
  if (!IsFinal(job)) {
    // Its next snapshots may supersede these files while they are being fetched.
    backend.blobs.claims().AddForDownload(ContentOf(files));
  }
  backend.permits.Grant(caller, files);
  for (auto file = files.begin(); file != files.end();) {
    v1::ListJobFilesResponse response;
    for (int64_t bytes = 0; file != files.end() && bytes < kResponseBytes; ++file) {
      v1::FileEntry& entry = *response.add_entries() = file->second;
      entry.clear_inherited();
      bytes += static_cast<int64_t>(entry.ByteSizeLong());
    }
    if (!writer.Write(response)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

}  // namespace muster
