#include "coordinator/web/dashboard.h"

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/monitoring/scrape.h"
#include "coordinator/security/credentials.h"
#include "coordinator/web/site.h"
#include "coordinator/web/waiting_jobs.h"
#include "muster/v1/dashboard.grpc.pb.h"

namespace muster {
namespace {

constexpr size_t kMaxRequestBytes = 1 << 20;

absl::Status FindNode(const Cluster& cluster, const std::string& name, v1::Node& node) {
  const LiveNode* known = cluster.nodes().Find(name);
  if (known == nullptr || known->is_retired()) {
    return ApiError(v1::ERROR_REASON_NODE_NOT_FOUND,
                    absl::StrCat("there is no node ", Quoted(name)));
  }
  node = known->Describe();
  for (v1::Python& python : *node.mutable_pythons()) python.clear_packages();
  return absl::OkStatus();
}

}  // namespace

class Dashboard::Service final : public v1::DashboardService::Service {
 public:
  explicit Service(Dashboard& dashboard)
      : dashboard_(dashboard), engine_(dashboard.surroundings_.engine), fleet_(engine_) {}

  absl::StatusOr<std::string> MetricsText() {
    return Scrape(engine_, fleet_, dashboard_.surroundings_.monitor);
  }

  grpc::Status CreateSignInCode(grpc::ServerContext* call,
                                const v1::CreateSignInCodeRequest* /*request*/,
                                v1::CreateSignInCodeResponse* response) override {
    if (dashboard_.url_.empty()) {
      return {grpc::FAILED_PRECONDITION,
              "the coordinator runs with `--http off`; start it with --http HOST:PORT"};
    }
    const std::string token(TokenIn(call->client_metadata()));
    response->set_url(dashboard_.url_);
    response->set_code(dashboard_.sessions_.NewCode(token, absl::Now()));
    response->set_valid_seconds(static_cast<int>(absl::ToInt64Seconds(Sessions::kCodeLifetime)));
    response->set_loopback(dashboard_.is_loopback_);
    return grpc::Status::OK;
  }

  grpc::Status GetFleet(grpc::ServerContext* /*call*/, const v1::GetFleetRequest* /*request*/,
                        v1::GetFleetResponse* response) override {
    const auto fleet = fleet_.Get();
    if (fleet.ok()) *response = **fleet;
    return ToGrpc(fleet.status());
  }

  grpc::Status GetNode(grpc::ServerContext* /*call*/, const v1::GetNodeRequest* request,
                       v1::GetNodeResponse* response) override {
    return ToGrpc(engine_.Read([&](EngineState& state) {
      return FindNode(state.cluster, request->node(), *response->mutable_node());
    }));
  }

  grpc::Status ListWaitingJobs(grpc::ServerContext* /*call*/,
                               const v1::ListWaitingJobsRequest* /*request*/,
                               v1::ListWaitingJobsResponse* response) override {
    return ToGrpc(engine_.Read(
        [&](EngineState& state) { return muster::ListWaitingJobs(state, *response); }));
  }

  grpc::Status ScrapeMetrics(grpc::ServerContext* /*call*/,
                             const v1::ScrapeMetricsRequest* /*request*/,
                             v1::ScrapeMetricsResponse* response) override {
    absl::StatusOr<std::string> text = MetricsText();
    if (!text.ok()) return ToGrpc(text.status());
    response->set_text(*std::move(text));
    return grpc::Status::OK;
  }

 private:
  Dashboard& dashboard_;
  Engine& engine_;
  FleetSummary fleet_;
};

Dashboard::Dashboard(Surroundings surroundings)
    : surroundings_(std::move(surroundings)), service_(std::make_unique<Service>(*this)) {}

Dashboard::~Dashboard() = default;

grpc::Service& Dashboard::service() { return *service_; }

absl::StatusOr<std::unique_ptr<Dashboard>> Dashboard::Open(const DashboardOptions& options,
                                                           Surroundings surroundings) {
  std::unique_ptr<Dashboard> dashboard(new Dashboard(std::move(surroundings)));
  if (options.listen) RETURN_IF_ERROR(dashboard->Listen(options));
  return dashboard;
}

absl::Status Dashboard::Listen(const DashboardOptions& options) {
  HostPort address = *options.listen;
  is_loopback_ = IsLoopbackHost(address.host);
  http::Server::Options listening = {address, ProtectiveHeaders(), kMaxRequestBytes};
  if (!is_loopback_) listening.tls = surroundings_.certificate;
  absl::StatusOr<std::unique_ptr<http::Server>> server = http::Server::Listen(listening);
  if (!server.ok() && !options.is_chosen) {
    LOG(WARNING) << server.status().message() << ", so the dashboard takes a free port";
    listening.address.port = 0;
    server = http::Server::Listen(listening);
  }
  if (!server.ok()) {
    return absl::UnavailableError(
        absl::StrCat(server.status().message(), "; choose another --http, or `off`"));
  }
  server_ = *std::move(server);

  std::vector<std::string>& names = surroundings_.names;
  address.port = server_->port();
  if (IsEveryInterface(address.host)) {
    address.host = options.hosts.empty() ? names.front() : options.hosts.front();
  }
  names.push_back(address.host);
  names.insert(names.end(), options.hosts.begin(), options.hosts.end());
  url_ = absl::StrCat(is_loopback_ ? "http://" : "https://", address.ToString());
  return absl::OkStatus();
}

void Dashboard::Start(OpenChannelAs open_channel) {
  if (server_ == nullptr) return;
  const SiteContext site = {.sessions = sessions_,
                            .open_channel = std::move(open_channel),
                            .scrape = [this] { return service_->MetricsText(); },
                            .is_tls = !is_loopback_,
                            .names = surroundings_.names};
  server_->SetHandler(
      [site](const http::Request& request) { return AnswerRequest(site, request); });
  LOG(INFO) << "the dashboard and /metrics are at " << url_;
}

}  // namespace muster
