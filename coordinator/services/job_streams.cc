#include "coordinator/services/job_streams.h"

#include "absl/strings/str_cat.h"
#include "common/jobs/states.h"
#include "common/rpc/errors.h"
#include "common/text/words.h"
#include "coordinator/core/hardware.h"
#include "google/protobuf/util/message_differencer.h"

namespace muster {
namespace {

constexpr int64_t kResponseBytes = 512 * kKiB;

// The timeout notices a caller that has gone, and a waiting job's new reason.
absl::Status AwaitChange(JobSignals::Subscription& subscription, const grpc::ServerContext& call) {
  if (!subscription.Wait(absl::Seconds(1))) {
    return absl::UnavailableError("the coordinator is stopping");
  }
  return call.IsCancelled() ? absl::CancelledError() : absl::OkStatus();
}

absl::Status CheckLogRequest(const JobRecord& job, const v1::ReadLogsRequest& request) {
  const int ranks = ShapeOf(job.spec()).ranks();
  if (request.rank() < 0 || request.rank() >= ranks) {
    return ApiError(v1::ERROR_REASON_INVALID_REQUEST,
                    absl::StrCat("job ", job.id(), " has no rank ", request.rank(), "; it has ",
                                 Count(ranks, "rank"), ", counted from 0"));
  }
  for (const v1::LogPosition& position : request.after()) {
    if (position.attempt() >= 1 && position.attempt() <= job.attempts_size()) continue;
    return ApiError(v1::ERROR_REASON_INVALID_REQUEST, "`after` names an attempt that never was");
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

absl::StatusOr<Tree> OutputsOf(const AttemptRecord& attempt, const BlobStore& blobs) {
  Tree outputs;
  for (int i = 0; i < attempt.parts_size(); ++i) {
    if (attempt.parts(i).output_tree().empty()) continue;
    ASSIGN_OR_RETURN(const Tree part, blobs.LoadTree(attempt.parts(i).output_tree()));
    AddKeepingBoth(outputs, part, "nodes/" + NodeOf(attempt, i));
  }
  return outputs;
}

// A job may write to a checkpoint's path again without announcing it. If the job then succeeds,
// that is its result; else it may be torn, and is set beside the committed one.
absl::StatusOr<Tree> CheckpointsOf(const JobRecord& job, const BlobStore& blobs) {
  const auto load = [&](const std::string& digest) { return blobs.LoadTree(digest); };
  v1::SavedCheckpoints saved = job.checkpoints();
  saved.clear_committed();
  ASSIGN_OR_RETURN(Tree left, CheckpointFolder(saved, load));
  for (const v1::Checkpoint& checkpoint : job.checkpoints().committed()) {
    const auto overlaps = [&](const auto& entry) {
      return IsUnder(entry.first, checkpoint.path()) || IsUnder(checkpoint.path(), entry.first);
    };
    if (job.state() == records::JOB_STATE_SUCCEEDED && std::ranges::any_of(left, overlaps))
      continue;
    *saved.add_committed() = checkpoint;
  }
  ASSIGN_OR_RETURN(Tree folder, CheckpointFolder(saved, load));
  std::erase_if(left, [&](const auto& entry) {
    const auto kept = folder.find(entry.first);
    return entry.second.inherited() ||
           (kept != folder.end() && kept->second.digest() == entry.second.digest());
  });
  AddKeepingBoth(folder, MovedUnder("uncommitted", left), "muster");
  return folder;
}

absl::StatusOr<Tree> FilesOf(const JobRecord& job, int attempt, const BlobStore& blobs) {
  if (attempt < 0 || attempt > job.attempts_size()) {
    return ApiError(v1::ERROR_REASON_ATTEMPT_NOT_FOUND,
                    absl::StrCat("job ", job.id(), " has no attempt ", attempt, "; it has had ",
                                 Count(job.attempts_size(), "attempt")));
  }
  Tree outputs;
  for (int number = job.attempts_size(); number > 0; --number) {
    if (attempt != 0 && attempt != number) continue;
    ASSIGN_OR_RETURN(const Tree earlier, OutputsOf(job.attempts(number - 1), blobs));
    AddKeepingBoth(outputs, earlier, absl::StrCat("attempts/", number));
  }
  ASSIGN_OR_RETURN(const Tree checkpoints, CheckpointsOf(job, blobs));
  AddKeepingBoth(outputs, MovedUnder("checkpoints", checkpoints), "muster");
  return outputs;
}

}  // namespace

absl::Status WatchJob(const Backend& backend, const grpc::ServerContext& call,
                      const v1::WatchJobRequest& request,
                      grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord found, backend.FindJob(request.job()));
  JobSignals::Subscription subscription(backend.signals, found.id(), JobSignals::Topic::kState);
  for (v1::WatchJobResponse sent;;) {
    ASSIGN_OR_RETURN(v1::Job job, backend.ViewJob(found.id()));
    if (!google::protobuf::util::MessageDifferencer::Equals(job, sent.job())) {
      *sent.mutable_job() = std::move(job);
      if (!writer.Write(sent)) return absl::CancelledError();
    }
    if (IsFinalState(sent.job().state())) return absl::OkStatus();
    RETURN_IF_ERROR(AwaitChange(subscription, call));
  }
}

absl::Status ReadLogs(const Backend& backend, const grpc::ServerContext& call,
                      const v1::ReadLogsRequest& request,
                      grpc::ServerWriter<v1::ReadLogsResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord found, backend.FindJob(request.job()));
  RETURN_IF_ERROR(CheckLogRequest(found, request));
  JobSignals::Subscription subscription(backend.signals, found.id(),
                                        JobSignals::Topic::kStateAndLogs);
  std::optional<LogReader> reader;
  for (int attempt = 0;;) {
    // Read before the logs: whatever has ended by now has all of its output stored.
    ASSIGN_OR_RETURN(const JobRecord job, backend.FindJob(found.id()));
    if (reader) RETURN_IF_ERROR(SendAvailable(*reader, request, writer));
    while (attempt < job.attempts_size()) {
      const v1::Placement& placement = job.attempts(attempt++).placement();
      reader.emplace(backend.logs, job.id(), attempt, placement);
      for (const v1::LogPosition& position : request.after()) {
        if (position.attempt() == attempt) RETURN_IF_ERROR(reader->Seek(position));
      }
      RETURN_IF_ERROR(SendAvailable(*reader, request, writer));
    }
    if (!request.follow() || IsFinal(job)) return absl::OkStatus();
    RETURN_IF_ERROR(AwaitChange(subscription, call));
  }
}

absl::Status ListJobFiles(const Backend& backend, const v1::ListJobFilesRequest& request,
                          grpc::ServerWriter<v1::ListJobFilesResponse>& writer) {
  ASSIGN_OR_RETURN(const JobRecord job, backend.FindJob(request.job()));
  ASSIGN_OR_RETURN(const Tree files, FilesOf(job, request.attempt(), backend.blobs));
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
