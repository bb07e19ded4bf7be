#include "trainer/data/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <filesystem>
#include <thread>

#include "absl/strings/ascii.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

constexpr int kMostRedirects = 10;
constexpr int kMostRetries = 4;
constexpr long kConnectSeconds = 10;
constexpr long kImpatientSeconds = 5;

// A packaged libcurl looks for its authorities where it was built. Null if they are there.
const char* SystemAuthorities() {
  std::error_code ignored;
  const curl_version_info_data* library = curl_version_info(CURLVERSION_NOW);
  if (library->cainfo == nullptr || std::filesystem::exists(library->cainfo, ignored))
    return nullptr;
  for (const char* bundle :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (std::filesystem::exists(bundle, ignored)) return bundle;
  }
  return nullptr;
}

// "https://host:443"; empty if the URL is malformed.
std::string OriginOf(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
    return absl::AsciiStrToLower(text != nullptr ? text : "");
  };
  return part(CURLUPART_SCHEME) + "://" + part(CURLUPART_HOST) + ":" + part(CURLUPART_PORT);
}

std::string PathOf(const std::string& url) {
  return url.substr(std::min(url.find('/', url.find("//") + 2), url.size()));
}

// What libcurl's callbacks share. No exception may pass through its frames.
struct Transfer {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response = {};
  std::exception_ptr failure = {};
};

size_t OnHeader(char* data, size_t, size_t size, Transfer* transfer) {
  const std::string_view line(data, size);
  if (line.starts_with("HTTP/")) transfer->response.headers.clear();
  if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
    transfer->response.headers[absl::AsciiStrToLower(line.substr(0, colon))] =
        absl::StripAsciiWhitespace(line.substr(colon + 1));
  }
  return size;
}

size_t OnBody(char* data, size_t, size_t size, Transfer* transfer) {
  long status = 0;
  curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 != 2) return size;
  try {
    transfer->request.body(status, {data, size});
    return size;
  } catch (...) {
    transfer->failure = std::current_exception();
    return 0;
  }
}

}  // namespace

std::string HttpResponse::Header(const std::string& lower_case_name) const {
  const auto found = headers.find(lower_case_name);
  return found == headers.end() ? "" : found->second;
}

std::optional<int64_t> HttpResponse::NumericHeader(const std::string& lower_case_name) const {
  const std::string text = Header(lower_case_name);
  int64_t number = -1;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number < 0 ? std::nullopt : std::optional(number);
}

HttpClient::HttpClient(HubEnvironment environment, FetchSettings settings)
    : environment_(std::move(environment)), settings_(std::move(settings)) {
  if (OriginOf(environment_.endpoint).empty()) {
    throw InputError("HF_ENDPOINT is not a valid address: it must be like https://host:port");
  }
}

HttpResponse HttpClient::SendOnce(const std::string& url, const HttpRequest& request) {
  if (!curl_) curl_.reset(curl_easy_init(), curl_easy_cleanup);
  CURL* const curl = curl_.get();
  if (curl == nullptr) throw std::runtime_error("libcurl cannot start");
  curl_easy_reset(curl);
  Transfer transfer = {curl, request};
  const long stall = settings_.impatient ? kImpatientSeconds : environment_.stall_seconds;
  const std::string range = std::to_string(request.offset) + "-";
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "muster");
  curl_easy_setopt(curl, CURLOPT_NOBODY, request.body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, std::min(stall, kConnectSeconds));
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, stall);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, OnHeader);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, OnBody);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (request.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, range.c_str());
  if (!environment_.ca_file.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, environment_.ca_file.c_str());
  } else if (const char* bundle = SystemAuthorities()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
  }
  if (!environment_.ca_folder.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAPATH, environment_.ca_folder.c_str());
  }
  const std::string origin = OriginOf(url);
  if (!environment_.token.empty() && origin == OriginOf(environment_.endpoint)) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, environment_.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) {
    const bool is_certificate =
        code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
    throw HubUnreachable("cannot reach " + origin + " (" + curl_easy_strerror(code) + "): " +
                         (is_certificate ? "set SSL_CERT_FILE to a bundle that has its authority"
                                         : "check the network, HF_ENDPOINT and https_proxy"));
  }
  long& status = transfer.response.status;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status == 408 || status == 429 || (status >= 500 && status != 501)) {
    throw HubUnreachable(origin + " answers with HTTP " + std::to_string(status) +
                         ": try again later");
  }
  const char* location = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &location);
  transfer.response.headers["location"] = location != nullptr ? location : "";
  return std::move(transfer.response);
}

HttpResponse HttpClient::Send(const HttpRequest& request) {
  const std::string prefix = PathOf(environment_.endpoint);
  std::string url = environment_.endpoint + request.path;
  std::vector<std::string> hub_redirects;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    HttpResponse response = SendOnce(url, request);
    const std::string next = response.Header("location");
    if (OriginOf(next) == OriginOf(environment_.endpoint) && PathOf(next).starts_with(prefix)) {
      hub_redirects.push_back(PathOf(next).substr(prefix.size()));
    }
    if (next.empty() || (!request.body && response.NumericHeader("x-linked-size"))) {
      response.hub_redirects = std::move(hub_redirects);
      return response;
    }
    if (OriginOf(url).starts_with("https:") && !OriginOf(next).starts_with("https:")) {
      throw InputError(OriginOf(url) + " redirects to an address without TLS: check HF_ENDPOINT");
    }
    url = next;
  }
  throw HubUnreachable(OriginOf(url) + " redirects without end: check HF_ENDPOINT");
}

void HttpClient::Retry(const std::function<void()>& attempt, const int64_t& progress) const {
  int failures = 0;
  for (int64_t best = progress;;) {
    try {
      return attempt();
    } catch (const HubUnreachable& error) {
      failures = progress > best ? 0 : failures + 1;
      best = std::max(best, progress);
      if (settings_.impatient || failures > kMostRetries) throw;
      if (failures == 1) Report(std::string("trying again; ") + error.what());
      if (failures > 0) std::this_thread::sleep_for(std::chrono::milliseconds(250 << failures));
    }
  }
}

void HttpClient::Report(const std::string& line) const {
  if (settings_.report) settings_.report(line);
}

std::string EscapeForUrl(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  return escaped.get();
}

}  // namespace muster
