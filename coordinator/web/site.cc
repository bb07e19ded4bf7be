#include "coordinator/web/site.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/text/printable.h"
#include "coordinator/security/credentials.h"

namespace muster {
namespace {

constexpr size_t kMaxTokenBytes = 256;

// Empty if the header is malformed.
std::string HostIn(const http::Request& request) {
  const std::string header = absl::AsciiStrToLower(request.Header("host"));
  std::optional<HostPort> address = ParseHostPort(header);
  if (!address) address = ParseHostPort(header + ":1");
  return address ? address->host : "";
}

// A page that points its own name at this server must get nothing. An address is nobody's name.
bool IsOwnName(const SiteContext& site, const std::string& host) {
  return host == "localhost" || IsIpAddress(host) ||
         std::ranges::any_of(site.names, [&](const std::string& name) {
           return absl::EqualsIgnoreCase(name, host);
         });
}

// Either scheme will do, since a proxy may add TLS.
bool IsFromAnotherSite(const http::Request& request) {
  const std::string origin = request.Header("origin");
  const std::string host = request.Header("host");
  const std::string relation = request.Header("sec-fetch-site");
  return (!origin.empty() && origin != "http://" + host && origin != "https://" + host) ||
         (!relation.empty() && relation != "same-origin" && relation != "none");
}

// Empty unless it could be one: gRPC takes only printable headers.
std::string BearerTokenIn(const http::Request& request) {
  const std::string token(BearerToken(request.Header("authorization")));
  const bool is_plausible =
      token.size() <= kMaxTokenBytes &&
      std::ranges::all_of(token, [](char c) { return absl::ascii_isgraph(c); });
  return is_plausible ? token : "";
}

}  // namespace

bool IsLoopbackHost(const std::string& host) {
  return host == "localhost" || host == "::1" || (IsIpAddress(host) && host.starts_with("127."));
}

http::Headers ProtectiveHeaders() {
  return {{"Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
           "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
           "require-trusted-types-for 'script'; trusted-types 'none'"},
          {"Cache-Control", "no-store"},
          {"Cross-Origin-Opener-Policy", "same-origin"},
          {"Cross-Origin-Resource-Policy", "same-origin"},
          {"Referrer-Policy", "same-origin"},
          {"X-Content-Type-Options", "nosniff"}};
}

http::Response AnswerRequest(const SiteContext& site, const http::Request& request) {
  using enum Route::Needs;
  const auto route = std::ranges::find(Routes(), request.path, &Route::path);
  if (route == Routes().end()) return Refusal(404, grpc::NOT_FOUND, "/api lists what there is");
  if (route->method != request.method) {
    http::Response response = Refusal(405, grpc::UNIMPLEMENTED, "use " + route->method);
    response.headers["Allow"] = route->method;
    return response;
  }
  Visit visit = {site, request};
  if (route->needs == kNothing) return route->answer(visit);

  const std::string host = HostIn(request);
  if (!IsOwnName(site, host)) {
    return Refusal(
        421, grpc::PERMISSION_DENIED,
        "the coordinator does not go by the name " + Quoted(host) + "; its --http-host adds one");
  }
  // Any site may link to the page, which is the same for all.
  if (request.path != "/" && IsFromAnotherSite(request)) {
    return Refusal(403, grpc::PERMISSION_DENIED, "requests from other sites are refused");
  }
  // No form can send that.
  if (request.method == "POST" && !request.Header("content-type").starts_with("application/json")) {
    return Refusal(415, grpc::INVALID_ARGUMENT, "the Content-Type must be application/json");
  }
  if (route->needs == kSession) {
    visit.channel = site.sessions.Find(SessionKeysIn(request), absl::Now());
    if (visit.channel == nullptr) {
      return Refusal(401, grpc::UNAUTHENTICATED, "sign in with a link from `muster dashboard`");
    }
  }
  // Under another name, a request to loopback has come through a proxy.
  if (route->needs == kToken && (site.is_tls || !IsLoopbackHost(host))) {
    const std::string token = BearerTokenIn(request);
    if (token.empty()) {
      http::Response response =
          Refusal(401, grpc::UNAUTHENTICATED, "send a viewer's token as `Authorization: Bearer`");
      response.headers["WWW-Authenticate"] = "Bearer";
      return response;
    }
    visit.channel = site.open_channel(token);
  }
  return route->answer(visit);
}

}  // namespace muster
