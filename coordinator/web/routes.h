// Everything that the HTTP server answers. What a user may do is not decided here: a route passes
// the request on to the gRPC API under the user's own token.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "coordinator/web/http/server.h"
#include "coordinator/web/sessions.h"
#include "google/protobuf/message.h"
#include "grpcpp/support/status.h"

namespace muster {

struct SiteContext {
  Sessions& sessions;
  OpenChannelAs open_channel;
  std::function<absl::StatusOr<std::string>()> scrape;  // Asks for no token.
  bool is_tls = false;
  std::vector<std::string> names;  // That it may be reached by, beside localhost and addresses.
};

// A request that has been let in.
struct Visit {
  const SiteContext& site;
  const http::Request& request;
  std::shared_ptr<grpc::Channel> channel;  // As the visitor; null if nobody had to be known.
};

struct Route {
  enum class Needs {
    kNothing,
    kOwnName,  // The Host header is one of the coordinator's.
    kToken,    // That, and a bearer token unless the request is this machine's own.
    kSession,  // That, and a signed-in browser.
  };

  std::string method;
  std::string path;
  Needs needs;
  std::function<http::Response(const Visit&)> answer;
};

const std::vector<Route>& Routes();

Sessions::Keys SessionKeysIn(const http::Request& request);
// As JSON, with gRPC's name for the code.
http::Response Refusal(int http_status, grpc::StatusCode code, const std::string& message);

}  // namespace muster
