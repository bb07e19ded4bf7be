#include "coordinator/web/routes.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "common/rpc/channel.h"
#include "common/text/printable.h"
#include "coordinator/web/assets.h"
#include "coordinator/web/job_data.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "muster/v1/dashboard.grpc.pb.h"
#include "muster/v1/nodes.grpc.pb.h"
#include "muster/v1/sharing.grpc.pb.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster {
namespace {

using google::protobuf::Message;
using Answer = std::function<http::Response(const Visit&)>;

constexpr absl::Duration kCallTimeout = absl::Seconds(30);

http::Response AsJson(const Message& message) {
  http::Response response = {.content_type = "application/json"};
  const absl::Status status = google::protobuf::util::MessageToJsonString(
      message, &response.body,
      {.always_print_fields_with_no_presence = true, .preserve_proto_field_names = true});
  return status.ok() ? response
                     : http::Response{.status = 500, .body = "cannot write the answer\n"};
}

http::Response RefusalFor(const grpc::Status& status) {
  static const std::map<grpc::StatusCode, int> statuses = {
      {grpc::INVALID_ARGUMENT, 400},    {grpc::UNAUTHENTICATED, 401},
      {grpc::PERMISSION_DENIED, 403},   {grpc::NOT_FOUND, 404},
      {grpc::FAILED_PRECONDITION, 409}, {grpc::RESOURCE_EXHAUSTED, 429},
      {grpc::UNAVAILABLE, 503},         {grpc::DEADLINE_EXCEEDED, 504}};
  const auto known = statuses.find(status.error_code());
  return Refusal(known != statuses.end() ? known->second : 500, status.error_code(),
                 status.error_message());
}

grpc::Status ReadBody(const http::Request& request, Message& message) {
  const absl::Status status = google::protobuf::util::JsonStringToMessage(request.body, &message);
  if (status.ok()) return grpc::Status::OK;
  return {grpc::INVALID_ARGUMENT, absl::StrCat("the body must be a ", message.GetTypeName(),
                                               " as JSON: ", status.message().substr(0, 300))};
}

// Takes the request as JSON and gives the response as JSON.
template <typename Stub, typename In, typename Out, typename Call>
Answer BridgeTo(Call send) {
  return [send](const Visit& visit) {
    In request;
    Out response;
    grpc::Status status = ReadBody(visit.request, request);
    if (status.ok()) {
      Stub stub(visit.channel);
      grpc::ClientContext call;
      SetTimeout(call, kCallTimeout);
      status = send(stub, call, request, response);
    }
    return status.ok() ? AsJson(response) : RefusalFor(status);
  };
}

template <typename Stub, typename In, typename Out>
Answer Bridge(grpc::Status (Stub::*method)(grpc::ClientContext*, const In&, Out*)) {
  return BridgeTo<Stub, In, Out>(
      [method](Stub& stub, grpc::ClientContext& call, const In& request, Out& out) {
        return (stub.*method)(&call, request, &out);
      });
}

template <typename Stub, typename In, typename Out>
Answer Bridge(grpc::Status (*read)(Stub&, grpc::ClientContext&, const In&, Out&)) {
  return BridgeTo<Stub, In, Out>(read);
}

// With the port in it, since a browser keeps one set of cookies for all of a host's ports.
std::string CookieName(const http::Request& request) {
  return absl::StrCat("muster-", ParseHostPort(request.Header("host")).value_or(HostPort()).port);
}

http::Response WithCookie(http::Response response, const Visit& visit, const std::string& value,
                          absl::Duration lifetime) {
  response.headers["Set-Cookie"] = absl::StrCat(
      CookieName(visit.request), "=", value, "; Max-Age=", absl::ToInt64Seconds(lifetime),
      "; Path=/api; HttpOnly; SameSite=Strict", visit.site.is_tls ? "; Secure" : "");
  return response;
}

http::Response AnswerSignIn(const Visit& visit) {
  v1::SignIn request;
  if (const grpc::Status status = ReadBody(visit.request, request); !status.ok()) {
    return RefusalFor(status);
  }
  const std::optional<Sessions::Keys> keys =
      visit.site.sessions.SignIn(request.code(), visit.site.open_channel, absl::Now());
  if (!keys) {
    return Refusal(401, grpc::UNAUTHENTICATED,
                   "this link has been used or has expired; `muster dashboard` prints a new one");
  }
  v1::SignedIn response;
  response.set_key(keys->key);
  return WithCookie(AsJson(response), visit, keys->cookie, Sessions::kSessionLifetime);
}

http::Response AnswerSignOut(const Visit& visit) {
  visit.site.sessions.SignOut(SessionKeysIn(visit.request));
  return WithCookie(AsJson(google::protobuf::Struct()), visit, "", absl::ZeroDuration());
}

http::Response AnswerMetrics(const Visit& visit) {
  constexpr char kType[] = "text/plain; version=0.0.4; charset=utf-8";
  if (visit.channel == nullptr) {
    absl::StatusOr<std::string> text = visit.site.scrape();
    if (text.ok()) return {.content_type = kType, .body = *std::move(text)};
    return Refusal(503, grpc::UNAVAILABLE, std::string(text.status().message()));
  }
  grpc::ClientContext call;
  SetTimeout(call, kCallTimeout);
  v1::ScrapeMetricsResponse response;
  const grpc::Status status =
      v1::DashboardService::Stub(visit.channel).ScrapeMetrics(&call, {}, &response);
  if (!status.ok()) return RefusalFor(status);
  return {.content_type = kType, .body = response.text()};
}

http::Response AnswerIndex(const Visit& /*visit*/) {
  http::Response response;
  for (const Route& route : Routes()) {
    absl::StrAppend(&response.body, route.method, " ", route.path, "\n");
  }
  return response;
}

Route AssetRoute(const Asset& asset) {
  static const std::map<std::string_view, std::string> types = {
      {".html", "text/html; charset=utf-8"},
      {".css", "text/css; charset=utf-8"},
      {".js", "text/javascript; charset=utf-8"},
      {".svg", "image/svg+xml"}};
  const auto type =
      types.find(asset.name.substr(std::min(asset.name.rfind('.'), asset.name.size())));
  http::Response response = {.content_type = type != types.end() ? type->second : "text/plain",
                             .body = std::string(asset.text)};
  return {"GET", asset.name == "index.html" ? "/" : absl::StrCat("/assets/", asset.name),
          Route::Needs::kOwnName, [response](const Visit&) { return response; }};
}

std::vector<Route> MakeRoutes() {
  using enum Route::Needs;
  std::vector<Route> routes = {
      {"GET", "/healthz", kNothing, [](const Visit&) { return http::Response{.body = "ok\n"}; }},
      {"GET", "/metrics", kToken, AnswerMetrics},
      {"GET", "/api", kOwnName, AnswerIndex},
      {"POST", "/api/sign-in", kOwnName, AnswerSignIn},
      {"POST", "/api/sign-out", kSession, AnswerSignOut},
      {"POST", "/api/caller", kSession, Bridge(&v1::UserService::Stub::GetCaller)},
      {"POST", "/api/fleet", kSession, Bridge(&v1::DashboardService::Stub::GetFleet)},
      {"POST", "/api/node", kSession, Bridge(&v1::DashboardService::Stub::GetNode)},
      {"POST", "/api/waiting", kSession, Bridge(&v1::DashboardService::Stub::ListWaitingJobs)},
      {"POST", "/api/queues", kSession, Bridge(&v1::SharingService::Stub::ListQueues)},
      {"POST", "/api/jobs", kSession, Bridge(&v1::JobService::Stub::ListJobs)},
      {"POST", "/api/job", kSession, Bridge(&v1::JobService::Stub::ExplainJob)},
      {"POST", "/api/logs", kSession, Bridge(ReadLogPage)},
      {"POST", "/api/series", kSession, Bridge(ReadSeries)},
      {"POST", "/api/stop", kSession, Bridge(&v1::JobService::Stub::StopJob)},
      {"POST", "/api/drain", kSession, Bridge(&v1::NodeService::Stub::DrainNode)},
  };
  for (const Asset& asset : DashboardAssets()) routes.push_back(AssetRoute(asset));
  return routes;
}

}  // namespace

const std::vector<Route>& Routes() {
  static const std::vector<Route> routes = MakeRoutes();
  return routes;
}

Sessions::Keys SessionKeysIn(const http::Request& request) {
  const std::string start = CookieName(request) + "=";
  const std::string cookies = request.Header("cookie");
  for (std::string_view cookie : absl::StrSplit(cookies, "; ")) {
    if (absl::ConsumePrefix(&cookie, start)) {
      return {std::string(cookie), request.Header("x-muster-key")};
    }
  }
  return {};
}

http::Response Refusal(int http_status, grpc::StatusCode code, const std::string& message) {
  google::protobuf::Struct body;
  auto& fields = *body.mutable_fields();
  fields["code"].set_string_value(absl::StatusCodeToString(static_cast<absl::StatusCode>(code)));
  fields["message"].set_string_value(IsUtf8(message) ? message : Printable(message));
  http::Response response = AsJson(body);
  response.status = http_status;
  return response;
}

}  // namespace muster
