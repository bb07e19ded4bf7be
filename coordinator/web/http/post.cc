#include "coordinator/web/http/post.h"

#include <unistd.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/http/library.h"

namespace muster::http {
namespace {

constexpr size_t kMaxUrlBytes = 2048;

// OpenSSL's own default lies where it was built, which a moved package has left behind.
std::string AuthoritiesFile() {
  if (const char* chosen = std::getenv("SSL_CERT_FILE")) return chosen;
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return "";
}

}  // namespace

std::optional<Url> ParseUrl(std::string_view text) {
  const auto is_allowed = [](char c) { return absl::ascii_isgraph(c) && c != '#' && c != '\\'; };
  if (text.size() > kMaxUrlBytes || !std::ranges::all_of(text, is_allowed)) return std::nullopt;
  const bool is_tls = absl::ConsumePrefix(&text, "https://");
  if (!is_tls && !absl::ConsumePrefix(&text, "http://")) return std::nullopt;
  const std::string_view authority = text.substr(0, text.find_first_of("/?"));
  const std::string_view target = text.substr(authority.size());
  const bool has_port = !authority.ends_with(']') && authority.find(':') != std::string_view::npos;
  const std::optional<HostPort> address =
      ParseHostPort(absl::StrCat(authority, has_port ? "" : (is_tls ? ":443" : ":80")));
  if (!address || address->port == 0 || authority.find('@') != std::string_view::npos) {
    return std::nullopt;
  }
  return Url{is_tls, *address, absl::StrCat(target.starts_with('/') ? "" : "/", target)};
}

absl::StatusOr<int> PostJson(const Url& url, const Headers& headers, const std::string& body) {
  httplib::Client client(url.Origin());
  client.set_connection_timeout(2);
  client.set_read_timeout(3);
  client.set_write_timeout(3);
  client.set_max_timeout(5000);
  client.set_path_encode(false);
  if (url.is_tls) client.set_ca_cert_path(AuthoritiesFile());
  httplib::Request request;
  request.method = "POST";
  request.path = url.target;
  request.headers = {headers.begin(), headers.end()};
  request.set_header("Content-Type", "application/json");
  request.body = body;
  request.start_time_ = std::chrono::steady_clock::now();  // The whole call's limit counts from it.
  int status = 0;
  request.response_handler = [&](const httplib::Response& response) {
    status = response.status;
    return false;  // Its body is of no use, and may have no end.
  };
  const httplib::Result result = client.send(request);
  if (result) return result->status;
  if (status != 0) return status;
  return absl::UnavailableError(httplib::to_string(result.error()));
}

}  // namespace muster::http
