#include "coordinator/web/options.h"

#include "absl/strings/str_cat.h"
#include "coordinator/security/certificates.h"

namespace muster {

config::DaemonFlag HttpFlag(DashboardOptions& options) {
  const auto read_address = [&](const config::Field& field) {
    options.is_chosen = true;
    options.listen = ParseHostPort(field.Text());
    if (field.Is("off") || (options.listen && IsHostNameOrAddress(options.listen->host))) return;
    field.Fail("must be HOST:PORT, such as 0.0.0.0:7421, or `off`");
  };
  return {"http", "HOST:PORT|off", "The dashboard and /metrics (default 127.0.0.1:7421)",
          read_address};
}

config::DaemonFlag HttpHostFlag(DashboardOptions& options) {
  const auto read_host = [&](const config::Field& field) {
    if (!IsHostNameOrAddress(options.hosts.emplace_back(field.Text()))) {
      field.Fail("must be a host name, without a port");
    }
    if (options.hosts.size() > 64) field.Fail("goes past the limit of 64 names");
  };
  return {"http-host", "NAME", "Another name that those are reached by; may be repeated", read_host,
          config::DaemonFlag::Arity::kMany};
}

absl::Status CheckDashboardAddress(const DashboardOptions& options) {
  if (!options.is_chosen || !options.listen) return absl::OkStatus();
  absl::Status status = CheckCanListen(*options.listen);
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(status.message(), "; choose another --http, or `off`")};
}

}  // namespace muster
