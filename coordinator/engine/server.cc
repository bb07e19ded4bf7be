#include "coordinator/engine/server.h"

#include <openssl/ssl.h>

#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/notification.h"
#include "common/config/connection.h"
#include "common/rpc/channel.h"
#include "common/status/macros.h"
#include "coordinator/blobs/retention/collector.h"
#include "coordinator/engine/state_keeper.h"
#include "coordinator/monitoring/rpc_timing.h"
#include "coordinator/security/certificates.h"
#include "coordinator/security/given_credentials.h"
#include "coordinator/services/services.h"
#include "coordinator/web/dashboard.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/tls_certificate_provider.h"

namespace muster {
namespace {

// The bridges of containers and virtual machines have the same address on every host.
bool LeadsOutside(const InterfaceAddress& local) {
  constexpr std::string_view kBridges[] = {"br-", "cni", "docker", "podman", "virbr"};
  return !local.loopback && std::ranges::none_of(kBridges, [&](std::string_view prefix) {
    return local.interface.starts_with(prefix);
  });
}

std::set<std::string> CertifiedHosts(const ServerOptions& options) {
  std::set<std::string> hosts = {"localhost", "127.0.0.1", "::1", HostName(), options.listen.host};
  hosts.insert(kAnyCoordinator);
  hosts.insert(options.advertise.begin(), options.advertise.end());
  hosts.insert(options.dashboard.hosts.begin(), options.dashboard.hosts.end());
  const std::string http_host = options.dashboard.listen.value_or(options.listen).host;
  hosts.insert(http_host);
  if (IsEveryInterface(options.listen.host) || IsEveryInterface(http_host)) {
    for (const InterfaceAddress& local : LocalAddresses()) hosts.insert(local.address);
  }
  return hosts;
}

// Keeps its token while that is valid. A file that was moved away keeps working too.
class ConnectionFile {
 public:
  // A `given` token, unless it is empty, takes the place of the file's.
  ConnectionFile(const Backend& backend, fs::path path, Role role, std::string given)
      : backend_(backend), path_(std::move(path)), role_(role), given_(std::move(given)) {}

  // Leaves the disk alone unless the address or the CA has changed, or the token is gone.
  absl::Status Update(Connection wanted) {
    if (wanted.address == saved_.address && wanted.ca == saved_.ca && IsValid(saved_.token)) {
      return absl::OkStatus();
    }
    const Connection existing = LoadConnection(path_).value_or(Connection());
    if (IsValid(existing.token)) token_ = existing.token;
    if (!IsValid(token_) || (!given_.empty() && token_ != given_)) {
      const std::string replaced =
          DigestOf(std::exchange(token_, given_.empty() ? RandomHex(32) : given_));
      RETURN_IF_ERROR(backend_.engine.Write([&](EngineState& state, absl::Time /*now*/) {
        const auto is_replaced = [&](const Credential& old) {
          return old.token_digest == replaced || old.token_digest == DigestOf(token_);
        };
        backend_.credentials.Remove(is_replaced, state.store);
        backend_.credentials.Add({DigestOf(token_), role_, std::string(Name(role_))}, state.store);
        return absl::OkStatus();
      }));
    }
    wanted.token = token_;
    if (wanted != existing) RETURN_IF_ERROR(SaveConnection(wanted, path_));
    saved_ = std::move(wanted);
    return absl::OkStatus();
  }

 private:
  bool IsValid(std::string_view token) const {
    return backend_.credentials.Find(token).value_or(Credential()).role == role_;
  }

  const Backend& backend_;
  const fs::path path_;
  const Role role_;
  const std::string given_;
  std::string token_;  // Kept, so that a disk that stays full does not cost one for every try.
  Connection saved_;
};

void SetTransportOptions(grpc::ServerBuilder& builder) {
  // On by default, it would let a second coordinator take some of the agents.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kFastestKeepaliveMs / 2);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 4 << 20);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // With the usual two, a burst of calls starts and ends a thread for nearly each.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
}

// A quiet connection would keep two buffers of 17 kB. gRPC has no option for this, but OpenSSL
// calls back for each context that is made.
void ReleaseIdleTlsBuffers() {
  const auto on_new = [](void* context, void*, CRYPTO_EX_DATA*, int, long, void*) {
    SSL_CTX_set_mode(static_cast<SSL_CTX*>(context), SSL_MODE_RELEASE_BUFFERS);
  };
  [[maybe_unused]] static const int once =
      SSL_CTX_get_ex_new_index(0, nullptr, on_new, nullptr, nullptr);
}

// New connections get the current certificate, and open ones go on.
class Tls {
 public:
  explicit Tls(Certificates& certificates) : certificates_(certificates) {}

  absl::Status Renew() {
    ASSIGN_OR_RETURN(const bool has_changed, certificates_.Renew());
    if (!has_changed) return absl::OkStatus();
    const ServerCertificate current = certificates_.Current();
    return provider_->UpdateIdentityKeyCertPair(
        std::vector<grpc::experimental::IdentityKeyOrSignerCertPair>{
            {current.private_key, current.certificate}});
  }

  void RenewOrWarn() {
    const absl::Status status = Renew();
    LOG_IF(WARNING, std::exchange(last_, status) != status && !status.ok())
        << "the last good certificate is still served: " << status.message();
  }

  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Start() {
    RETURN_IF_ERROR(Renew());
    ASSIGN_OR_RETURN(const auto options,
                     grpc::experimental::TlsServerCredentialsOptions::Create(provider_));
    return grpc::experimental::TlsServerCredentials(options);
  }

 private:
  using Provider = grpc::experimental::InMemoryCertificateProvider;

  Certificates& certificates_;
  const std::shared_ptr<Provider> provider_ = std::make_shared<Provider>();
  absl::Status last_;
};

// To this very coordinator, whatever its advertised name leads to. `port` is the one it listens on.
std::shared_ptr<grpc::Channel> OpenOwnChannel(const ServerOptions& options, int port,
                                              const Certificates& certificates,
                                              const std::string& token) {
  const std::string& host = options.listen.host;
  const HostPort own = {IsEveryInterface(host) ? "127.0.0.1" : host, port};
  return OpenChannel({own.ToString(), token, certificates.Current().authority},
                     AdvertisedHost(options));
}

absl::StatusOr<std::unique_ptr<Dashboard>> OpenDashboard(const ServerOptions& options,
                                                         Engine& engine, Monitor& monitor,
                                                         const Certificates& certificates) {
  std::vector<std::string> names = {AdvertisedHost(options), HostName()};
  names.insert(names.end(), options.advertise.begin(), options.advertise.end());
  const auto key_pair = [&certificates] {
    const ServerCertificate current = certificates.Current();
    return http::KeyPair{current.certificate, current.private_key};
  };
  return Dashboard::Open(options.dashboard, {engine, monitor, std::move(names), key_pair});
}

absl::StatusOr<std::unique_ptr<StateKeeper>> OpenFiles(const ServerOptions& options, Lease& lease) {
  // A move into a bucket may take hours.
  const bool may_move = !options.storage.bucket_url.empty();
  lease.SetRewriting(may_move);
  const absl::Cleanup done = [&] {
    if (may_move) lease.SetRewriting(false);
  };
  ASSIGN_OR_RETURN(std::unique_ptr<StateKeeper> keeper, StateKeeper::Open({{options.state_folder},
                                                                           options.store_url,
                                                                           options.storage,
                                                                           options.secret_key,
                                                                           lease.term()}));
  RETURN_IF_ERROR(keeper->Synchronize());
  return keeper;
}

absl::Status Serve(const ServerOptions& options, const Backend& backend, Lease& lease,
                   Monitor& monitor, grpc::Service& backups, StateKeeper& keeper,
                   const WhileServing& serve) {
  ASSIGN_OR_RETURN(const GivenTokens given,
                   TakeGivenCredentials(options.given_credentials,
                                        StateFolder{options.state_folder}.authority()));
  Certificates certificates(options.tls, StateFolder{options.state_folder}.authority(),
                            CertifiedHosts(options), AdvertisedHost(options));
  ReleaseIdleTlsBuffers();
  Tls tls(certificates);
  ASSIGN_OR_RETURN(const std::shared_ptr<grpc::ServerCredentials> credentials, tls.Start());
  RETURN_IF_ERROR(keeper.KeepCredentials());
  credentials->SetAuthMetadataProcessor(backend.gate.MakeProcessor());
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(backend.gate.MakeInterceptors());
  interceptors.push_back(MakeRpcTiming(monitor));
  ASSIGN_OR_RETURN(const std::unique_ptr<Dashboard> dashboard,
                   OpenDashboard(options, backend.engine, monitor, certificates));

  const std::unique_ptr<grpc::Service> services[] = {
      MakeAgentService(backend), MakeBlobService(backend),   MakeJobService(backend),
      MakeNodeService(backend),  MakeSecretService(backend), MakeSharingService(backend),
      MakeUserService(backend)};
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  SetTransportOptions(builder);
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  for (const auto& service : services) builder.RegisterService(service.get());
  builder.RegisterService(&backups);
  builder.RegisterService(&dashboard->service());
  HostPort address = {AdvertisedHost(options)};
  builder.AddListeningPort(options.listen.ToString(), credentials, &address.port);
  const std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (server == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", options.listen.ToString(), "; choose another --listen"));
  }
  dashboard->Start([&, port = address.port](const std::string& token) {
    return OpenOwnChannel(options, port, certificates, token);
  });

  ConnectionFile join(backend, options.state_folder / "join.yaml", Role::kJoin, given.join);
  ConnectionFile admin(backend, options.state_folder / "admin.yaml", Role::kAdmin, given.admin);
  // In a thread, since clients must be sent on to the next leader even if `serve` hangs on a
  // folder.
  absl::Notification has_served;
  const std::jthread closer([&] {
    while (!has_served.WaitForNotificationWithTimeout(absl::Milliseconds(100)) &&
           lease.Check().ok()) {
    }
    backend.signals.Close();
    server->Shutdown(std::chrono::system_clock::now());  // Agents' streams never end by themselves.
  });
  absl::Status status = serve(address, [&](const std::vector<std::string>& addresses) {
    tls.RenewOrWarn();
    backend.gate.EndInvalidStreams();
    const Connection all = {.address = absl::StrJoin(addresses, ","),
                            .ca = certificates.Current().authority};
    RETURN_IF_ERROR(lease.Check());
    RETURN_IF_ERROR(join.Update(all));
    RETURN_IF_ERROR(admin.Update(all));
    return keeper.KeepCredentials();
  });
  has_served.Notify();
  return status;
}

}  // namespace

// For every interface, an address and not the host's name, which other machines may not know.
std::string AdvertisedHost(const ServerOptions& options) {
  if (!options.advertise.empty()) return options.advertise.front();
  if (!IsEveryInterface(options.listen.host)) return options.listen.host;
  const std::vector<InterfaceAddress> addresses = LocalAddresses();
  auto best = std::ranges::find(addresses, DefaultRouteInterface(), &InterfaceAddress::interface);
  if (best == addresses.end()) best = std::ranges::find_if(addresses, LeadsOutside);
  return best != addresses.end() ? best->address : "127.0.0.1";
}

absl::Status RunServer(ServerOptions& options, Lease& lease, const WhileServing& serve) {
  const StateFolder folder = {options.state_folder};
  const std::string location = folder.Location(options.store_url);
  ASSIGN_OR_RETURN(Store store, Store::Open(location));
  ASSIGN_OR_RETURN(absl::Time now, store.database().Now());
  ASSIGN_OR_RETURN(StoredState stored, store.BeginEpoch(now, lease.term()));
  ASSIGN_OR_RETURN(const std::vector<Credential> known, store.LoadCredentials());
  RETURN_IF_ERROR(MakeFolders(folder.blobs(), 0700));
  RETURN_IF_ERROR(MakeFolders(folder.logs(), 0700));
  RETURN_IF_ERROR(SyncPath(folder.root));
  ASSIGN_OR_RETURN(const std::unique_ptr<StateKeeper> keeper, OpenFiles(options, lease));
  const BlobStore& blobs = keeper->blobs();
  StateMirror& mirror = keeper->mirror();
  const LogStore logs(folder.logs(), mirror);
  const fs::path secret_key = folder.secret_key(options.secret_key);
  ASSIGN_OR_RETURN(const Vault vault, Vault::Open(secret_key));
  // It may have changed while this coordinator stood by.
  if (!ConfigWatcher::TextOf(options.config.file).empty()) {
    if (absl::StatusOr<Reread> read = options.config.read(); read.ok()) {
      options.cluster = std::move(read->cluster);
    }
  }
  Credentials credentials(known);
  JobSignals signals;
  ASSIGN_OR_RETURN(now, store.database().Now());
  Monitor monitor(options.webhook, stored);
  JobChanges changes(monitor);
  Engine engine(options.cluster, std::move(store), std::move(stored), now,
                {lease, signals, credentials, changes});
  DiskUsage usage;
  DiskShares shares(engine, credentials, usage, blobs.place().disk(), folder.logs());
  Lifetimes lifetimes = {.history = options.history};
  if (options.retention != absl::ZeroDuration()) lifetimes.retention = options.retention;
  Collector collector({engine, changes, credentials, blobs, shares, logs, mirror}, folder,
                      lifetimes);
  Gate gate(credentials, lease, options.cluster.limits);
  AfterFiles after_files(engine, blobs);
  BlobPermits permits(engine, blobs, after_files, folder.user_blobs(), mirror);
  ExecRelay execs(engine);
  ConfigWatcher config(options.config, [&](const ClusterOptions& changed, const std::string& user) {
    return engine.Write([&](EngineState& state, absl::Time at) {
      state.cluster.Reconfigure(changed, at);
      gate.SetLimits(changed.limits);
      state.store.Audit({at, user, "config.apply"});
      options.cluster = changed;  // For the next term.
      return absl::OkStatus();
    });
  });
  const Backend backend = {engine,      signals,
                           credentials, blobs,
                           logs,        vault,
                           execs,       config,
                           gate,        permits,
                           after_files, shares,
                           changes,     !options.given_credentials.empty()};
  const std::unique_ptr<grpc::Service> backups =
      MakeBackupService({location, folder, secret_key, blobs, logs}, backend, collector.guard());
  return Serve(options, backend, lease, monitor, *backups, *keeper, serve);
}

}  // namespace muster
