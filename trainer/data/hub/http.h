// Requests to a hub, by libcurl, which also honours the usual proxy variables.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/hub/environment.h"
#include "trainer/data/hub/model_source.h"

namespace muster {

struct HttpResponse {
  std::string Header(const std::string& lower_case_name) const;  // Empty if absent.
  std::optional<int64_t> NumericHeader(const std::string& lower_case_name) const;

  long status = 0;
  std::map<std::string, std::string> headers;
  std::vector<std::string> hub_redirects;  // Where on the hub it was sent, from after the endpoint.
};

struct HttpRequest {
  std::string path;  // From after the endpoint.
  int64_t offset = 0;
  // Takes a successful response's body, piece by piece, and may throw. Without it, this is a HEAD.
  std::function<void(long status, std::string_view bytes)> body = {};
};

// Not thread-safe.
class HttpClient {
 public:
  HttpClient(HubEnvironment environment, FetchSettings settings);

  // One try. Follows redirects, and sends the token only to the endpoint's scheme, host and port.
  // A HEAD stops at a redirect that describes a large file. Throws HubUnreachable for what may
  // pass.
  HttpResponse Send(const HttpRequest& request);

  // Calls `attempt` again after a HubUnreachable, until a few in a row have left `progress` as it
  // was.
  void Retry(const std::function<void()>& attempt, const int64_t& progress = 0) const;

  void Report(const std::string& line) const;
  const HubEnvironment& environment() const { return environment_; }

 private:
  HttpResponse SendOnce(const std::string& url, const HttpRequest& request);

  HubEnvironment environment_;
  FetchSettings settings_;
  std::shared_ptr<void> curl_;  // Keeps connections open between requests.
};

std::string EscapeForUrl(std::string_view text);

}  // namespace muster
