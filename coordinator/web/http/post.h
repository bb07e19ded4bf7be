// One outgoing request.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "coordinator/web/http/server.h"

namespace muster::http {

struct Url {
  bool is_tls = false;
  HostPort address;
  std::string target;  // The path and the query.

  // Without the target, which may hold a secret.
  std::string Origin() const { return (is_tls ? "https://" : "http://") + address.ToString(); }
};

// An http or https URL of up to 2048 printable ASCII characters, without a user or a fragment.
std::optional<Url> ParseUrl(std::string_view text);

// Returns the answer's status, within about five seconds. Uses no proxy, follows no redirect, and
// trusts the system's authorities, or those in SSL_CERT_FILE.
absl::StatusOr<int> PostJson(const Url& url, const Headers& headers, const std::string& body);

}  // namespace muster::http
