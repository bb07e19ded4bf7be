#include "coordinator/security/serving_certificate.h"

#include "absl/time/clock.h"
#include "common/status/macros.h"
#include "common/text/decode.h"
#include "common/text/units.h"

namespace muster {

absl::StatusOr<ServerCertificate> Certificates::ReadOperators() const {
  const auto read = [](const fs::path& file) -> absl::StatusOr<std::string> {
    if (file.empty()) {
      return absl::InvalidArgumentError("give all of --tls-cert, --tls-key and --tls-ca, or none");
    }
    absl::StatusOr<std::string> text = ReadFile(file, 64 * kKiB);
    if (!text.ok()) return absl::InvalidArgumentError(text.status().message());
    return WithLineFeeds(DecodeText(*text).text);
  };
  ServerCertificate own;
  ASSIGN_OR_RETURN(own.certificate, read(options_.certificate));
  ASSIGN_OR_RETURN(own.private_key, read(options_.key));
  ASSIGN_OR_RETURN(own.authority, read(options_.authority));
  return own;
}

absl::StatusOr<bool> Certificates::Renew() {
  const absl::MutexLock lock(mutex_);
  const absl::Time now = absl::Now();
  const bool is_first = issued_ == absl::InfinitePast();
  if (options_.certificate.empty() && options_.key.empty() && options_.authority.empty()) {
    // Either way, since the clock may have been set back.
    if (absl::AbsDuration(now - issued_) < options_.lifetime / 2) return false;
    ASSIGN_OR_RETURN(current_, IssueServerCertificate(authority_file_, hosts_, options_.lifetime));
  } else {
    // A backup knows its cluster by the authority, so there is always one.
    if (is_first) {
      RETURN_IF_ERROR(IssueServerCertificate(authority_file_, hosts_, options_.lifetime).status());
    }
    ASSIGN_OR_RETURN(ServerCertificate own, ReadOperators());
    if (!is_first && own == files_) return false;
    ASSIGN_OR_RETURN(current_, CheckServerCertificate(own, advertised_));
    files_ = std::move(own);
  }
  issued_ = now;
  return true;
}

ServerCertificate Certificates::Current() const {
  const absl::MutexLock lock(mutex_);
  return current_;
}

}  // namespace muster
