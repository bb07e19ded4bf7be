#include "coordinator/services/jobs/printouts.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/text/units.h"
#include "coordinator/blobs/job_files.h"
#include "coordinator/services/jobs/job_streams.h"
#include "coordinator/services/listing.h"
#include "coordinator/views/narrator.h"
#include "coordinator/views/phrases.h"
#include "coordinator/views/views.h"

namespace muster {
namespace {

constexpr int kJobsInTable = 50;
constexpr size_t kPartBytes = 512 * kKiB;

// Newest first, until `take` returns false. The lock is held for one page at a time.
absl::Status VisitListedJobs(const Backend& backend, const grpc::ServerContext& call,
                             v1::ListJobsRequest filter, absl::FunctionRef<bool(v1::Job&)> take) {
  const Credential caller = backend.credentials.CallerOf(call);
  filter.clear_page_token();
  do {
    v1::ListJobsResponse page;
    RETURN_IF_ERROR(backend.engine.Read(
        [&](EngineState& state) { return ListJobs(state, caller, filter, page); }));
    if (!std::ranges::all_of(*page.mutable_jobs(), take)) return absl::OkStatus();
    filter.set_page_token(page.next_page_token());
  } while (!filter.page_token().empty() && !call.IsCancelled());
  return call.IsCancelled() ? absl::CancelledError() : absl::OkStatus();
}

// Oldest first; empty if there is no such sweep.
absl::StatusOr<std::vector<v1::Job>> ListSweep(const Backend& backend,
                                               const grpc::ServerContext& call,
                                               const std::string& sweep) {
  std::vector<v1::Job> jobs;
  if (sweep.empty()) return jobs;  // As a filter, it would match every job.
  v1::ListJobsRequest filter;
  filter.set_sweep(sweep);
  RETURN_IF_ERROR(VisitListedJobs(backend, call, filter, [&](v1::Job& job) {
    jobs.push_back(std::move(job));
    return true;
  }));
  std::ranges::reverse(jobs);
  return jobs;
}

struct JobOrSweep {
  std::vector<v1::Job> jobs;  // Never none.
  bool is_sweep = false;
};

// A job file often runs alone first, and gets its `sweep` later under the same name.
absl::StatusOr<JobOrSweep> FindNewest(const Backend& backend, const grpc::ServerContext& call,
                                      const std::string& id_or_name) {
  const absl::StatusOr<v1::Job> job =
      backend.ViewJob(backend.credentials.CallerOf(call), id_or_name);
  if (!job.ok() && !absl::IsNotFound(job.status())) return job.status();
  if (job.ok() && job->id() == id_or_name) return JobOrSweep{{*job}};
  ASSIGN_OR_RETURN(std::vector<v1::Job> sweep, ListSweep(backend, call, id_or_name));
  if (!sweep.empty() &&
      (!job.ok() || FromProto(sweep.front().submit_time()) > FromProto(job->submit_time()))) {
    return JobOrSweep{std::move(sweep), /*is_sweep=*/true};
  }
  RETURN_IF_ERROR(job.status());
  return JobOrSweep{{*job}};
}

template <typename Response>
absl::Status SendInParts(v1::Printout printout, grpc::ServerWriter<Response>& writer) {
  auto& spans = *printout.mutable_spans();
  for (auto span = spans.begin(); span != spans.end();) {
    Response part;
    for (size_t bytes = 0; span != spans.end() && bytes < kPartBytes; ++span) {
      bytes += span->ByteSizeLong();
      *part.mutable_printout()->add_spans() = std::move(*span);
    }
    if (!writer.Write(part)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

// One FollowJob call.
class Follower {
 public:
  Follower(const Backend& backend, const grpc::ServerContext& call,
           const v1::FollowJobRequest& request, grpc::ServerWriter<v1::FollowJobResponse>& writer)
      : backend_(backend), call_(call), request_(request), writer_(writer) {}

  absl::Status OfJob(const std::string& id) {
    JobSignals::Subscription subscription(backend_.signals, id, JobSignals::Topic::kState);
    for (;;) {
      ASSIGN_OR_RETURN(v1::Job job, backend_.ViewJob(caller_, id));
      const absl::Time now = absl::Now();
      v1::FollowJobResponse news;
      if (!request_.quiet()) news = narrator_.Tell(job, now);
      news.set_id(id);
      if (StateOf(job) == JobState::kPending) news.set_waiting_job(id);
      news.set_summary(HasEnded(job) ? PrintableLines(views::DescribeEnding(job))
                                     : Title(job) + " is still " + job.state());
      if (HasEnded(job)) {
        *news.mutable_ending() = EndingOf(std::move(job));
        return Send(news);
      }
      if (now >= deadline_) news.mutable_ending()->set_timed_out(true);
      RETURN_IF_ERROR(Send(news));
      if (news.has_ending()) return absl::OkStatus();
      RETURN_IF_ERROR(AwaitChange(subscription, call_, job.attempts_size(), deadline_));
    }
  }

  // One listing now and then costs less than a subscription to each of a thousand jobs.
  absl::Status OfSweep(std::vector<v1::Job> jobs) {
    const std::string id = jobs.front().sweep().id();
    for (absl::Time asked = start_;;) {
      const absl::Time now = absl::Now();
      v1::FollowJobResponse news;
      if (!request_.quiet()) news = narrator_.Tell(jobs, now);
      news.set_id(id);
      const auto waiting = std::ranges::find(jobs, Name(JobState::kPending), &v1::Job::state);
      if (waiting != jobs.end()) news.set_waiting_job(waiting->id());
      news.set_summary(views::DescribeSweep(jobs));
      // The sweep cannot end before this job, which is likely to be its last.
      const auto newest = std::ranges::find_if_not(jobs.rbegin(), jobs.rend(), HasEnded);
      if (newest == jobs.rend() || now >= deadline_) {
        *news.mutable_ending() = EndingOf(jobs, now);
        return Send(news);
      }
      RETURN_IF_ERROR(Send(news));
      const absl::Duration usual =
          std::clamp((now - start_) / 10, absl::Milliseconds(50), absl::Seconds(1));
      // A large sweep keeps the engine busy for at most a tenth of the time.
      const absl::Time next = now + std::clamp(9 * (now - asked), usual, absl::Seconds(10));
      RETURN_IF_ERROR(
          AwaitEnd(newest->id(), request_.quiet() ? deadline_ : std::min(next, deadline_)));
      asked = absl::Now();
      ASSIGN_OR_RETURN(jobs, ListSweep(backend_, call_, id));
      if (jobs.empty()) return ApiError(v1::ERROR_REASON_JOB_NOT_FOUND, "there is no sweep " + id);
    }
  }

 private:
  absl::Status Send(const v1::FollowJobResponse& news) {
    const bool is_same = std::exchange(summary_, news.summary()) == news.summary();
    if (request_.quiet() && is_same && !news.has_ending()) return absl::OkStatus();
    return writer_.Write(news) ? absl::OkStatus() : absl::CancelledError();
  }

  absl::Status AwaitEnd(const std::string& id, absl::Time until) {
    JobSignals::Subscription subscription(backend_.signals, id, JobSignals::Topic::kState);
    while (absl::Now() < until) {
      ASSIGN_OR_RETURN(const JobRecord job, backend_.FindJob(id));
      if (IsFinal(job)) break;
      RETURN_IF_ERROR(AwaitChange(subscription, call_, job.attempts_size(), until));
    }
    return absl::OkStatus();
  }

  v1::Ending EndingOf(v1::Job job) const {
    if (request_.private_cluster() && KindOf(job.root_cause()) == CauseKind::kTimeLimit) {
      job.mutable_root_cause()->set_next_step("raise its `time_limit`");
    }
    v1::Ending ending;
    ending.set_exit_code(job.exit_code());
    ending.set_failure(views::DescribeRootCause(job));
    ending.set_failure_after_output(views::DescribeRootCause(job, /*was_streamed=*/true));
    if (!WantsAdvice()) return ending;
    const absl::StatusOr<JobRecord> own = backend_.FindOwnJob(caller_, job.id(), "fetch");
    if (own.ok() && !FilesOf(*own, {}, backend_.blobs).value_or(Tree()).empty()) {
      ending.set_advice(Command("fetch", job.id()) + " brings back its files");
    }
    return ending;
  }

  v1::Ending EndingOf(const std::vector<v1::Job>& sweep, absl::Time now) const {
    v1::Ending ending;
    ending.set_timed_out(!std::ranges::all_of(sweep, HasEnded));
    const auto failed = std::ranges::find_if(sweep, &v1::Job::exit_code);
    if (failed != sweep.end()) ending.set_exit_code(failed->exit_code());
    *ending.mutable_table() = views::SweepTable(sweep, now);
    if (!WantsAdvice()) return ending;
    ending.set_advice(absl::StrCat(
        Command("logs", sweep.front().name()), " shows one job's output, and ",
        Command("fetch", sweep.front().sweep().id()), " brings back the files of all"));
    return ending;
  }

  bool WantsAdvice() const { return !request_.quiet() && !request_.private_cluster(); }

  std::string Command(std::string_view name, std::string_view job) const {
    const std::string& program = request_.audience().program();
    return PrintableLines(
        absl::StrCat("`", program.empty() ? "muster" : program, " ", name, " ", job, "`"));
  }

  const Backend& backend_;
  const grpc::ServerContext& call_;
  const v1::FollowJobRequest& request_;
  grpc::ServerWriter<v1::FollowJobResponse>& writer_;
  const Credential caller_ = backend_.credentials.CallerOf(call_);
  const absl::Time start_ = absl::Now();
  const absl::Time deadline_ =
      request_.has_timeout() ? start_ + FromProto(request_.timeout()) : absl::InfiniteFuture();
  views::Narrator narrator_{request_.bookmark()};
  std::string summary_;  // The last one sent.
};

}  // namespace

absl::Status ShowJobs(const Backend& backend, const grpc::ServerContext& call,
                      const v1::ShowJobsRequest& request,
                      grpc::ServerWriter<v1::ShowJobsResponse>& writer) {
  if (request.limit() < 0) return InvalidRequest("limit must not be negative");
  v1::ListJobsRequest filter = request.filter();
  const bool is_sweep = !filter.sweep().empty();
  const int limit = request.has_limit() ? request.limit() : is_sweep ? 0 : kJobsInTable;
  // One more than the limit tells whether any are left out.
  filter.set_page_size(limit == 0 || limit == INT32_MAX ? INT32_MAX : limit + 1);
  const absl::Time now = absl::Now();
  views::JobTable table;
  std::vector<v1::Job> sweep;
  int64_t seen = 0;
  const auto has_more = [&] { return limit > 0 && seen > limit; };
  RETURN_IF_ERROR(VisitListedJobs(backend, call, filter, [&](v1::Job& job) {
    ++seen;
    if (has_more()) return false;
    is_sweep ? sweep.push_back(std::move(job)) : table.Add(job, now);
    return true;
  }));
  v1::Printout printout = is_sweep ? views::SweepTable(sweep, now) : std::move(table).Finish();
  if (has_more()) AddRemark("these are the newest; `--limit 0` lists all", printout);
  return SendInParts(std::move(printout), writer);
}

absl::Status ShowStatus(const Backend& backend, const grpc::ServerContext& call,
                        const v1::ShowStatusRequest& request,
                        grpc::ServerWriter<v1::ShowStatusResponse>& writer) {
  ASSIGN_OR_RETURN(const JobOrSweep found, FindNewest(backend, call, request.job()));
  if (!found.is_sweep) {
    return SendInParts(views::JobStatus(found.jobs.front(), request.audience(), absl::Now()),
                       writer);
  }
  v1::Printout printout;
  AddText(views::DescribeSweep(found.jobs) + "\n", printout);
  printout.MergeFrom(views::SweepTable(found.jobs, absl::Now()));
  return SendInParts(std::move(printout), writer);
}

absl::Status FollowJob(const Backend& backend, const grpc::ServerContext& call,
                       const v1::FollowJobRequest& request,
                       grpc::ServerWriter<v1::FollowJobResponse>& writer) {
  Follower follower(backend, call, request, writer);
  ASSIGN_OR_RETURN(JobOrSweep found, FindNewest(backend, call, request.job()));
  return found.is_sweep ? follower.OfSweep(std::move(found.jobs))
                        : follower.OfJob(found.jobs.front().id());
}

}  // namespace muster
