#include "trainer/data/hub/environment.h"

#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/os/files.h"
#include "common/text/printable.h"
#include "common/training/input_error.h"

namespace muster {
namespace {

constexpr size_t kMostTokenBytes = 8192;

// The first that is set and not empty.
std::string Variable(std::initializer_list<const char*> names, std::string fallback = "") {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return fallback;
}

bool IsOn(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToLower(Variable(names));
  return value == "1" || value == "true" || value == "on" || value == "yes";
}

fs::path Home() {
  if (std::string home = Variable({"HOME"}); !home.empty()) return home;
  const passwd* account = getpwuid(getuid());
  return account != nullptr ? account->pw_dir : ".";
}

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = Variable(names, fallback);
  return value.starts_with("~/") ? Home() / value.substr(2) : fs::path(value);
}

void ReadToken(const fs::path& file, HubEnvironment& environment) {
  std::string text = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  environment.token_origin = text.empty() ? file.string() : "HF_TOKEN";
  const absl::StatusOr<std::string> found =
      text.empty() ? ReadFile(file, kMostTokenBytes) : absl::StatusOr<std::string>(text);
  text = found.value_or("");
  environment.token = absl::StripAsciiWhitespace(text);
  if (absl::IsOutOfRange(found.status()) || text.size() > kMostTokenBytes ||
      !std::ranges::all_of(environment.token, absl::ascii_isgraph)) {
    throw InputError(environment.token_origin +
                     " does not hold a token: it must be one word of at most " +
                     std::to_string(kMostTokenBytes) + " ASCII characters");
  }
}

}  // namespace

HubEnvironment HubEnvironment::Read() {
  const fs::path home = PathVariable(
      {"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, Home() / ".cache") / "huggingface");
  HubEnvironment environment = {
      .endpoint = Variable({"HF_ENDPOINT"}, "https://huggingface.co"),
      .cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub"),
      .token = "",
      .token_origin = "",
      .offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}),
      .ca_file = Variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
      .ca_folder = Variable({"SSL_CERT_DIR"}),
  };
  while (environment.endpoint.ends_with('/')) environment.endpoint.pop_back();
  if (!environment.endpoint.starts_with("https://") &&
      !environment.endpoint.starts_with("http://")) {
    throw InputError("HF_ENDPOINT must be an address that starts with https:// or http://");
  }
  if (!IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    ReadToken(PathVariable({"HF_TOKEN_PATH"}, home / "token"), environment);
  }
  const std::string stall = Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}, "30");
  if (!absl::SimpleAtoi(stall, &environment.stall_seconds) || environment.stall_seconds < 1) {
    throw InputError("HF_HUB_DOWNLOAD_TIMEOUT must be a whole number of seconds, not " +
                     Quoted(stall));
  }
  environment.stall_seconds = std::min(environment.stall_seconds, 3600L);
  return environment;
}

}  // namespace muster
