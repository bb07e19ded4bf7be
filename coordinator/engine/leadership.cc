#include "coordinator/engine/leadership.h"

#include <netdb.h>

#include <csignal>
#include <iostream>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "common/os/daemon/status_file.h"
#include "common/os/host_lock.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/blobs/disk_space.h"
#include "coordinator/blobs/folder/storage_record.h"
#include "coordinator/blobs/folder_health.h"
#include "coordinator/engine/join_command.h"
#include "coordinator/engine/service_manager.h"
#include "coordinator/engine/state_keeper.h"
#include "coordinator/security/vault.h"
#include "coordinator/store/coordinator_registry.h"
#include "coordinator/store/postgres.h"

namespace muster {
namespace {

constexpr absl::Duration kPollInterval = absl::Milliseconds(200);
// Longer, so that a standby gets its turn before the coordinator that has just failed.
constexpr absl::Duration kRetryInterval = absl::Milliseconds(500);
// Then a late database no longer holds up the machine's boot, or `systemctl start`.
constexpr absl::Duration kLongestSilentStart = absl::Seconds(10);
// A disk that is only busy must not cost the lead.
constexpr int kLeasesUntilFolderHangs = 4;

// Turns port 0 into one that stays this process's, without listening there.
absl::StatusOr<Fd> ReservePort(HostPort& address) {
  if (address.port != 0) return Fd();
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  Fd socket;
  if (::getaddrinfo(address.host.c_str(), "0", &hints, &found) == 0) {
    socket = Fd(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    const int on = 1;
    ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in6 bound = {};  // An IPv4 address has its port in the same place.
    socklen_t size = sizeof bound;
    if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) == 0 &&
        ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&bound), &size) == 0) {
      address.port = ntohs(bound.sin6_port);
    }
    ::freeaddrinfo(found);
  }
  if (address.port != 0) return socket;
  return absl::FailedPreconditionError(absl::StrCat("cannot listen on ", address.ToString()));
}

// A host lock's reach: this boot of this machine, and its network namespace.
std::string HostLockScope() {
  std::error_code error;
  const fs::path network = fs::read_symlink("/proc/self/ns/net", error);
  const absl::StatusOr<std::string> boot = ReadFile("/proc/sys/kernel/random/boot_id", kKiB);
  return error || !boot.ok() ? RandomHex(16) : *boot + network.native();
}

class Coordinator {
 public:
  Coordinator(ServerOptions options, Daemon& daemon)
      : options_(std::move(options)), folder_{options_.state_folder}, daemon_(daemon) {}

  absl::Status Run() {
    for (;;) {
      lacks_network_ = LacksNetwork();
      absl::Status status = options_.store_url.empty() ? RunAlone() : RunAmongOthers();
      if (!status.ok() || is_stopping_) return status;
      LOG(INFO) << "the network has come up, so this coordinator takes its address there";
      is_standing_by_ = false;
    }
  }

 private:
  // Its files and its certificate then name only the loopback address.
  bool LacksNetwork() const {
    return IsEveryInterface(options_.listen.host) && options_.advertise.empty() &&
           AdvertisedHost(options_) == "127.0.0.1";
  }

  absl::Status RunAlone() {
    const absl::StatusOr<Fd> lock = LockStateFolder(folder_.root, "coordinator");
    // First, since coordinators on PostgreSQL leave no process id for the lock's error to name.
    RETURN_IF_ERROR(folder_.CheckKind(/*is_postgres=*/false));
    RETURN_IF_ERROR(lock.status());
    RETURN_IF_ERROR(CheckCanListen(options_.listen));
    do {
      Lease lease;
      absl::Status status = Lead(lease, /*registry=*/nullptr);
      const bool may_pass = IsDiskFull(status) || (HasBucket() && absl::IsUnavailable(status));
      if (!has_led_ && !may_pass) return status;
      RETURN_IF_ERROR(Endure(status));
    } while (Wait(kRetryInterval));
    return absl::OkStatus();
  }

  absl::Status RunAmongOthers() {
    ASSIGN_OR_RETURN(const Fd lock, folder_.LockShared());
    RETURN_IF_ERROR(folder_.CheckKind(/*is_postgres=*/true));
    RETURN_IF_ERROR(CheckCanListen(options_.listen));
    ASSIGN_OR_RETURN(const Fd port, ReservePort(options_.listen));
    // Whoever gets this lock knows that the seat's last holder has ended.
    const std::string address = HostPort{AdvertisedHost(options_), options_.listen.port}.ToString();
    const std::string place = DigestOf(options_.listen.ToString() + address).substr(0, 32);
    const std::optional<Fd> seat_lock = TryHostLock("muster-coordinator/" + place);
    if (!seat_lock) {
      return absl::FailedPreconditionError(
          absl::StrCat("another coordinator stands by at ", address, "; choose another --listen"));
    }
    const FolderHealthCheck folders(WrittenFolders(), kLeasesUntilFolderHangs * options_.lease);
    const LeaseOptions asking = {options_.store_url, DigestOf(HostLockScope() + place),
                                 options_.lease, [&] { return folders.Check(); }};
    ASSIGN_OR_RETURN(const std::unique_ptr<sql::Database> election, AwaitElection(asking));
    if (election == nullptr) return absl::OkStatus();
    RETURN_IF_ERROR(CheckFolder(*election));
    ASSIGN_OR_RETURN(const std::string storage_digest, DigestOfStorage());
    CoordinatorRegistry registry(*election, folder_,
                                 {asking.seat, address, storage_digest, !HasBucket()});
    RETURN_IF_ERROR(registry.Enter());
    absl::Status status;
    do {
      status = TakeTurn(*election, asking, registry, address);
      RETURN_IF_ERROR(Endure(status));
      if (!status.ok()) is_standing_by_ = false;  // So that it says when the trouble is over.
    } while (Wait(status.ok() ? kPollInterval : kRetryInterval));
    return absl::OkStatus();
  }

  bool HasBucket() const { return !options_.storage.bucket_url.empty(); }

  absl::Status CheckFolder(sql::Database& election) const {
    if (!HasBucket()) RETURN_IF_ERROR(CheckNeedsNoBucket(election));
    return folder_.CheckBelongsTo(election);
  }

  std::vector<fs::path> WrittenFolders() const {
    std::vector<fs::path> folders = {folder_.root, folder_.blobs(), folder_.logs()};
    if (!options_.storage.blob_folder.empty()) folders.push_back(options_.storage.blob_folder);
    return folders;
  }

  // Null if the wait was ended. A server that is there and refuses is not waited for.
  absl::StatusOr<std::unique_ptr<sql::Database>> AwaitElection(const LeaseOptions& asking) {
    do {
      absl::StatusOr<std::unique_ptr<sql::Database>> election = OpenElection(asking);
      if (!absl::IsUnavailable(election.status())) return election;
      // It may have come up since it refused.
      if (!sql::MayComeUp(asking.url, election.status())) return OpenElection(asking);
      Complain("waiting for the database", election.status());
    } while (Wait(kRetryInterval));
    return nullptr;
  }

  absl::StatusOr<std::string> DigestOfStorage() const {
    const std::string place = options_.storage.blob_folder.native() + options_.storage.bucket_url;
    if (options_.secret_key.empty()) return DigestOf(place);
    ASSIGN_OR_RETURN(const Vault vault, Vault::Open(options_.secret_key));
    return DigestOf(place + vault.KeyDigest());
  }

  absl::Status TakeTurn(sql::Database& election, const LeaseOptions& asking,
                        CoordinatorRegistry& registry, const std::string& address) {
    RETURN_IF_ERROR(asking.check_health());
    ASSIGN_OR_RETURN(const bool is_accepted, registry.IsAccepted());
    ASSIGN_OR_RETURN(const std::unique_ptr<Lease> lease, Lease::TryAcquire(election, asking));
    if (lease != nullptr) {
      RETURN_IF_ERROR(folder_.CheckKind(/*is_postgres=*/true));
      RETURN_IF_ERROR(CheckFolder(election));
      RETURN_IF_ERROR(HasBucket() ? folder_.Bind(election) : folder_.Mark(election, lease->term()));
      return Lead(*lease, &registry);
    }
    if (!is_accepted || std::exchange(is_standing_by_, true)) return absl::OkStatus();
    RETURN_IF_ERROR(CheckCanReachBlobs());
    std::cout << "standing by at " << address << "; another coordinator leads\n" << std::flush;
    NotifyServiceManager("READY=1\nSTATUS=standing by at " + address);
    complaint_.clear();
    return absl::OkStatus();
  }

  // A --blob-dir that is not mounted here, or a wrong key to the bucket, must not wait for a
  // takeover to be noticed.
  absl::Status CheckCanReachBlobs() const {
    if (!HasBucket()) return BlobFolders::Open(folder_.blobs(), {}, {}).status();
    ASSIGN_OR_RETURN(const std::shared_ptr<Bucket> bucket, OpenBucket(options_.storage.bucket_url));
    return bucket->CheckAccess();
  }

  absl::Status Lead(Lease& lease, CoordinatorRegistry* registry) {
    return WithDiskFull(
        RunServer(options_, lease, [&](const HostPort& own, const Publish& publish) {
          options_.listen.port = own.port;
          return Serve(lease, registry, own.ToString(), publish);
        }));
  }

  absl::Status Serve(Lease& lease, CoordinatorRegistry* registry, const std::string& own,
                     const Publish& publish) {
    const auto keep_files_current = [&]() -> absl::Status {
      std::vector<std::string> addresses = {own};
      if (registry != nullptr) {
        ASSIGN_OR_RETURN(addresses, registry->Review());
      }
      return WithDiskFull(publish(addresses));
    };
    // The files of the last term will do until there is room.
    if (absl::Status status = keep_files_current(); !IsDiskFull(status)) RETURN_IF_ERROR(status);
    std::cout << "listening on " << own << "; clients use "
              << (folder_.root / "admin.yaml").native() << " and agents "
              << (folder_.root / "join.yaml").native() << (has_led_ ? "" : JoinAdvice(folder_.root))
              << "\n"
              << std::flush;
    NotifyServiceManager("READY=1\nSTATUS=listening on " + own);
    has_led_ = true;
    complaint_.clear();
    while (Wait(kPollInterval, /*is_leading=*/true)) {
      lease.NoteProgress(Lease::Worker::kMain);
      RETURN_IF_ERROR(lease.Check());
      Complain("admin.yaml and join.yaml may be out of date", keep_files_current());
    }
    return absl::OkStatus();
  }

  // Returns the failures that are not worth waiting out.
  absl::Status Endure(absl::Status status) {
    const bool is_refusal = absl::IsFailedPrecondition(status) || absl::IsInvalidArgument(status);
    if (is_refusal || (!has_led_ && !absl::IsUnavailable(status) && !IsDiskFull(status))) {
      return status;
    }
    Complain("not leading; jobs go on, and this coordinator keeps trying", status);
    return absl::OkStatus();
  }

  void Complain(std::string_view effect, const absl::Status& cause) {
    if (cause.ok()) return;
    const std::string complaint = absl::StrCat(effect, ": ", cause.message());
    if (std::exchange(complaint_, complaint) == complaint) return;
    LOG(WARNING) << complaint;
    NotifyServiceManager("STATUS=" + Printable(complaint));
  }

  // False once the daemon has been told to stop, or has to start over with a new address.
  bool Wait(absl::Duration time, bool is_leading = false) {
    const std::string_view otherwise = is_standing_by_ ? "standby" : "waiting";
    WriteStatusFile(options_.status_file, is_leading ? "leading" : otherwise);
    if (absl::Now() >= ready_by_) {
      NotifyServiceManager("READY=1");
      ready_by_ = absl::InfiniteFuture();
    }
    is_stopping_ = is_stopping_ || daemon_.WaitForStop(time).has_value();
    return !is_stopping_ && (!lacks_network_ || LacksNetwork());
  }

  ServerOptions options_;
  const StateFolder folder_;
  Daemon& daemon_;
  absl::Time ready_by_ = absl::Now() + kLongestSilentStart;
  bool lacks_network_ = false;
  bool has_led_ = false;
  bool is_standing_by_ = false;
  bool is_stopping_ = false;
  std::string complaint_;  // The last one, which is not repeated.
};

}  // namespace

absl::Status RunCoordinator(ServerOptions options, Daemon& daemon) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on files' sizes is then a full disk, and no crash.
  RETURN_IF_ERROR(CheckDashboardAddress(options.dashboard));
  return Coordinator(std::move(options), daemon).Run();
}

}  // namespace muster
