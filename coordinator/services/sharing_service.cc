#include <array>

#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/words.h"
#include "coordinator/core/describe/shares.h"
#include "coordinator/core/describe/simulator_files.h"
#include "coordinator/core/jobs/accounting.h"
#include "coordinator/scheduler/sharing/membership.h"
#include "coordinator/services/services.h"
#include "muster/v1/sharing.grpc.pb.h"

namespace muster {
namespace {

constexpr size_t kMaxUsageRows = 20'000;
constexpr int kMaxHistoryJobs = 200'000;
// Other calls get their turn at the engine between two pages.
constexpr int kJobsPerPage = 2000;
constexpr double kMillisPerHour = 3600e3;

absl::StatusOr<absl::Time> CheckedTime(const google::protobuf::Timestamp& time) {
  constexpr int64_t kYear10000 = 253402300800;
  if (time.seconds() >= 0 && time.seconds() < kYear10000) return FromProto(time);
  return InvalidRequest("a time must lie between the years 1970 and 9999");
}

absl::Status GetUsage(Engine& engine, const v1::GetUsageRequest& request,
                      v1::GetUsageResponse& response) {
  const std::vector<std::string_view> keys = {"user", "queue", "model", "precision"};
  for (const std::string& key : request.by()) {
    if (std::ranges::count(keys, key) > 0) continue;
    return InvalidRequest(
        absl::StrCat("usage can be told by ", Alternatives(keys), ", not ", Quoted(key)));
  }
  ASSIGN_OR_RETURN(const absl::Time since, CheckedTime(request.since()));
  ASSIGN_OR_RETURN(const absl::Time until, CheckedTime(request.until()));
  if (request.has_until() && until < since)
    return InvalidRequest("`until` is before `since`; swap them");
  const int64_t first_hour = HourOf(since);
  const int64_t end_hour =
      request.has_until() ? HourOf(until + absl::Hours(1) - absl::Nanoseconds(1)) : INT64_MAX;

  std::map<std::array<std::string, 4>, int64_t> millis;
  const auto add = [&](const UsageRecord& usage) {
    if (usage.hour() < first_hour || usage.hour() >= end_hour) return;
    std::array<std::string, 4> group = {usage.user(), usage.queue(), usage.model(),
                                        usage.precision()};
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!request.by().empty() && std::ranges::count(request.by(), keys[i]) == 0) group[i].clear();
    }
    millis[group] += usage.gpu_millis();
  };
  RETURN_IF_ERROR(engine.Read([&](EngineState& state) {
    const scheduler::Running& all = state.cluster.scheduler_state().running;
    for (const auto& [sequence, running] : all.jobs()) {
      const JobRecord& job = *state.cluster.FindJob(running.info.job_id);
      std::ranges::for_each(UnbookedUsage(job, state.cluster.now()), add);
    }
    return state.store.VisitUsage(first_hour, end_hour, add);
  }));
  if (millis.size() > kMaxUsageRows) {
    return InvalidRequest(absl::StrCat("that would be more than ", kMaxUsageRows,
                                       " rows; ask for a shorter time, or by fewer keys"));
  }
  for (const auto& [group, sum] : millis) {
    v1::Usage& row = *response.add_rows();
    row.set_user(group[0]);
    row.set_queue(group[1]);
    row.set_model(group[2]);
    row.set_precision(group[3]);
    row.set_gpu_hours(static_cast<double>(sum) / kMillisPerHour);
    response.set_gpu_hours(response.gpu_hours() + row.gpu_hours());
  }
  auto& rows = *response.mutable_rows();
  std::stable_sort(
      rows.pointer_begin(), rows.pointer_end(),
      [](const v1::Usage* a, const v1::Usage* b) { return a->gpu_hours() > b->gpu_hours(); });
  for (v1::Usage& row : rows) {
    if (row.gpu_hours() > 0) row.set_share(row.gpu_hours() / response.gpu_hours());
  }
  return absl::OkStatus();
}

absl::Status ExportHistory(Engine& engine, const v1::ExportHistoryRequest& request,
                           grpc::ServerWriter<v1::ExportHistoryResponse>& writer) {
  ASSIGN_OR_RETURN(const absl::Time since, CheckedTime(request.since()));
  v1::ExportHistoryResponse part;
  part.set_trace(kTraceHeader);
  RETURN_IF_ERROR(engine.Read([&](EngineState& state) {
    part.set_fleet(FleetFileOf(state.cluster));
    return absl::OkStatus();
  }));
  JobFilter filter;
  int sent = 0;
  for (bool has_more = true; has_more; part.Clear()) {
    has_more = false;
    int seen = 0;
    const auto take = [&](const JobRecord& job) {
      if (FromProto(job.submit_time()) < since || sent == kMaxHistoryJobs) return false;
      if (const std::string row = IsFinal(job) ? TraceRowOf(job) : ""; !row.empty()) {
        part.mutable_trace()->append(row);
        part.set_jobs(part.jobs() + 1);
        ++sent;
      }
      filter.before_sequence = job.sequence();
      has_more = ++seen == kJobsPerPage;
      return !has_more;
    };
    RETURN_IF_ERROR(engine.Read(
        [&, page = filter](EngineState& state) { return state.store.VisitJobs(page, take); }));
    if (!writer.Write(part)) return absl::CancelledError();
  }
  return absl::OkStatus();
}

class SharingService final : public v1::SharingService::Service {
 public:
  explicit SharingService(const Backend& backend)
      : engine_(backend.engine), config_(backend.config), credentials_(backend.credentials) {}

  grpc::Status ListQueues(grpc::ServerContext* call, const v1::ListQueuesRequest* /*request*/,
                          v1::ListQueuesResponse* response) override {
    const Credential caller = credentials_.CallerOf(*call);
    const absl::Status status = engine_.Read([&](EngineState& state) {
      *response = DescribeShares(state.cluster);
      if (caller.role != Role::kViewer) {
        response->set_default_queue(DefaultQueueOf(state.cluster.options().policy, caller.name,
                                                   caller.role == Role::kAdmin));
      }
      return absl::OkStatus();
    });
    response->set_config_error(config_.error());
    return ToGrpc(status);
  }

  grpc::Status GetUsage(grpc::ServerContext* /*call*/, const v1::GetUsageRequest* request,
                        v1::GetUsageResponse* response) override {
    return ToGrpc(muster::GetUsage(engine_, *request, *response));
  }

  grpc::Status ExportHistory(grpc::ServerContext* /*call*/, const v1::ExportHistoryRequest* request,
                             grpc::ServerWriter<v1::ExportHistoryResponse>* writer) override {
    return ToGrpc(muster::ExportHistory(engine_, *request, *writer));
  }

  grpc::Status ReloadConfig(grpc::ServerContext* call, const v1::ReloadConfigRequest* /*request*/,
                            v1::ReloadConfigResponse* response) override {
    const absl::StatusOr<std::vector<std::string>> left =
        config_.Reload(credentials_.CallerOf(*call).name);
    if (left.ok()) response->mutable_needs_restart()->Add(left->begin(), left->end());
    return ToGrpc(left.status());
  }

 private:
  Engine& engine_;
  ConfigWatcher& config_;
  const Credentials& credentials_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeSharingService(const Backend& backend) {
  return std::make_unique<SharingService>(backend);
}

}  // namespace muster
