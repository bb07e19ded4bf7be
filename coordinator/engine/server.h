#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "common/os/files.h"
#include "common/os/network.h"
#include "coordinator/blobs/blob_store.h"
#include "coordinator/core/cluster.h"
#include "coordinator/engine/config_watcher.h"
#include "coordinator/monitoring/options.h"
#include "coordinator/security/serving_certificate.h"
#include "coordinator/store/lease.h"
#include "coordinator/web/options.h"

namespace muster {

struct ServerOptions {
  fs::path state_folder;
  std::string store_url;  // Empty: SQLite, in the state folder.
  absl::Duration lease = absl::Seconds(3);
  fs::path secret_key;                    // Empty: in the state folder.
  HostPort listen = {"127.0.0.1", 7420};  // Port 0 takes any free one.
  std::vector<std::string> advertise;
  fs::path given_credentials;  // Empty: it makes its own.
  fs::path status_file;
  TlsOptions tls;
  DashboardOptions dashboard;
  WebhookOptions webhook;
  bool json_logs = false;
  ClusterOptions cluster;
  ConfigSource config;
  StorageOptions storage;
  absl::Duration retention;  // Zero unless it is given.
  absl::Duration history = absl::Hours(365 * 24);
};

std::string AdvertisedHost(const ServerOptions& options);

// Brings admin.yaml and join.yaml up to date, with these addresses, and sees to certificates and
// tokens that have run out. Cheap if nothing has changed.
using Publish = std::function<absl::Status(const std::vector<std::string>&)>;
// Gets the advertised address.
using WhileServing = std::function<absl::Status(const HostPort&, const Publish&)>;

// One term as the leader: loads the state, starts to serve, and shuts down when `serve` returns.
// The caller has locked the state folder.
absl::Status RunServer(ServerOptions& options, Lease& lease, const WhileServing& serve);

}  // namespace muster
