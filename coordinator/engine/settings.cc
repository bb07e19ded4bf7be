#include "coordinator/engine/settings.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/config/daemon_flags.h"
#include "common/files/retention.h"
#include "common/jobs/bucket_url.h"
#include "common/os/daemon/logs.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/security/certificates.h"
#include "coordinator/store/postgres.h"
#include "re2/re2.h"

namespace muster {
namespace {

using config::Field;
using Arity = config::DaemonFlag::Arity;

constexpr size_t kMaxSharedFolders = 16;
constexpr size_t kMaxBlobPrefixBytes = 256;
constexpr size_t kMaxTrustedModels = 256;

void ReadSharedFolder(const Field& field, std::vector<fs::path>& folders) {
  std::error_code ignored;
  if (!fs::is_directory(folders.emplace_back(ReadFolder(field)), ignored)) {
    field.Fail("must be a folder that this machine and every node have mounted");
  }
  if (folders.size() > kMaxSharedFolders) field.Fail("goes past the limit of 16 folders");
}

void ReadTrustedModel(const Field& field, std::vector<std::string>& patterns) {
  const std::string& pattern = patterns.emplace_back(field.Text());
  if (pattern.size() > 256 || Printable(pattern) != pattern ||
      pattern.find_first_of(", ") != std::string::npos ||
      pattern.find_first_of("/*") == std::string::npos) {
    field.Fail("must be one pattern of up to 256 bytes, such as owner/*, owner/name or /models/*");
  }
  if (patterns.size() > kMaxTrustedModels) field.Fail("goes past the limit of 256 patterns");
}

void ReadLimits(const Field& block, UserLimits& limits) {
  const auto count = [](int64_t& limit, int64_t most) {
    return [&limit, most](const Field& f) { limit = f.Integer(1, most); };
  };
  block.ReadKeys({{"spec_size",
                   [&](const Field& f) {
                     limits.spec_bytes = f.Bytes();
                     if (limits.spec_bytes < kKiB || limits.spec_bytes > config::kMaxFileBytes) {
                       f.Fail("must be from 1KiB to 256KiB");
                     }
                   }},
                  {"sweep_jobs", count(limits.sweep_jobs, kMaxSweepJobs)},
                  {"pending_jobs", count(limits.pending_jobs, 1'000'000)},
                  {"upload_size", [&](const Field& f) { limits.upload_bytes = f.Bytes(); }},
                  {"calls_per_second", count(limits.calls_per_second, 1'000'000)},
                  {"open_streams", count(limits.open_streams, 100'000)}});
}

// `range` is the bounds in words.
absl::Duration ReadDuration(const Field& field, absl::Duration least, absl::Duration most,
                            std::string_view range) {
  const absl::Duration duration = field.Duration();
  if (duration < least || duration > most) field.Fail(absl::StrCat("must be from ", range));
  return duration;
}

config::DaemonFlag LifetimeFlag(std::string name, std::string help, absl::Duration& lifetime) {
  config::DaemonFlag flag = RetentionFlag("", lifetime);
  flag.name = std::move(name);
  flag.help = std::move(help);
  return flag;
}

config::DaemonDescription Describe(ServerOptions& options, bool& has_lifeline) {
  std::vector<config::Key> keys = scheduler::PolicyKeys(options.cluster.policy);
  keys.push_back(
      {"pools", [&](const Field& f) { options.cluster.pools = scheduler::ReadPools(f); }});
  keys.push_back({"limits", [&](const Field& f) { ReadLimits(f, options.cluster.limits); }});
  return {
      .name = "muster-coordinator",
      .summary = "Keeps a cluster's jobs, and places each where its precision is native.",
      .example = "muster-coordinator --state-dir /var/lib/muster --listen 0.0.0.0:7420",
      .variable_prefix = "MUSTER_COORDINATOR_",
      .flags =
          {
              {.name = "state-dir",
               .value_name = "DIR",
               .help = "Where jobs, logs, files and credentials are kept",
               .read = [&](const Field& f) { options.state_folder = f.Text(); },
               .required = true},
              {"listen", "HOST:PORT", "The gRPC address (default 127.0.0.1:7420)",
               [&](const Field& f) {
                 const std::optional<HostPort> address = ParseHostPort(f.Text());
                 if (!address) return f.Fail("must be HOST:PORT, such as 0.0.0.0:7420");
                 options.listen = *address;
               }},
              {"advertise", "HOST", "A name or address that others reach it by; may be repeated",
               [&](const Field& f) {
                 if (!IsHostNameOrAddress(options.advertise.emplace_back(f.Text()))) {
                   f.Fail("must be a host name or an IP address, without a port");
                 }
               },
               Arity::kMany},
              {"allow-simulated", "", "Accept nodes that an inventory file declares",
               [&](const Field& f) { options.cluster.allow_simulated = f.Boolean(); },
               Arity::kSwitch},
              {"node-timeout", "DURATION", "How long a silent node keeps its jobs (default 15s)",
               [&](const Field& f) {
                 options.cluster.node_timeout =
                     ReadDuration(f, absl::Seconds(1), absl::Hours(1), "1s to 1h");
               }},
              {"trusted-model", "PATTERN",
               "Models that the trainer may load, such as owner/*; may be repeated (default: any)",
               [&](const Field& f) { ReadTrustedModel(f, options.cluster.trusted_models); },
               Arity::kMany},
              {"tls-cert", "FILE", "Your own certificate and its chain; read again when it changes",
               [&](const Field& f) { options.tls.certificate = f.Text(); }},
              {"tls-key", "FILE", "Its key", [&](const Field& f) { options.tls.key = f.Text(); }},
              {"tls-ca", "FILE", "The authority that clients and agents are to trust for it",
               [&](const Field& f) { options.tls.authority = f.Text(); }},
              {"certificate-lifetime", "DURATION",
               "Of those that it issues itself, and renews halfway (default 365d)",
               [&](const Field& f) {
                 options.tls.lifetime =
                     ReadDuration(f, absl::Seconds(4), absl::Hours(3650 * 24), "4s to 3650d");
               }},
              {"secret-key", "FILE",
               "The key to users' secrets, made if missing (default: in --state-dir)",
               [&](const Field& f) { options.secret_key = f.Text(); }},
              {"shared-dir", "DIR",
               "A folder that every node has too, at this path; may be repeated",
               [&](const Field& f) { ReadSharedFolder(f, options.storage.shared_folders); },
               Arity::kMany},
              {"blob-dir", "DIR", "Where jobs' files are kept (default: in --state-dir)",
               [&](const Field& f) { ReadBlobFolder(f, options.storage); }},
              {"blob-store", "URL",
               "Keep jobs' files in s3://BUCKET/PREFIX, and move those in folders there",
               [&](const Field& f) { ReadBlobStore(f, options.storage); }},
              LifetimeFlag("retention",
                           "How long ended jobs' logs and files are kept, or `never` (default: as "
                           "--history, but only 30d when room is short)",
                           options.retention),
              LifetimeFlag("history",
                           "How long records of ended jobs, lost nodes and the audit log are kept, "
                           "or `never` (default 365d)",
                           options.history),
              HttpFlag(options.dashboard),
              HttpHostFlag(options.dashboard),
              WebhookFlag(options.webhook),
              WebhookKeyFlag(options.webhook),
              LogFormatFlag(options.json_logs),
              {"store", "URL", "A postgres:// database, for several coordinators (default: SQLite)",
               [&](const Field& f) { options.store_url = ReadStoreUrl(f); }},
              {"lease", "DURATION",
               "With --store: how long a silent leader keeps the lead (default 3s)",
               [&](const Field& f) {
                 options.lease = ReadDuration(f, absl::Seconds(1), absl::Minutes(1), "1s to 1m");
               }},
              {"credentials", "DIR", "Use this authority.pem, admin.yaml and join.yaml's secrets",
               [&](const Field& f) { options.given_credentials = f.Text(); }},
              {"status-file", "FILE", "Keep writing leading, standby or waiting there, for probes",
               [&](const Field& f) { options.status_file = f.Text(); }},
              config::LifelineFlag(has_lifeline),
          },
      .file_keys = std::move(keys)};
}

// The values of the flags that take effect only at the start.
using FixedValues = std::map<std::string, std::vector<std::string>>;

config::DaemonDescription Noting(config::DaemonDescription daemon, FixedValues& fixed) {
  constexpr std::string_view kLive[] = {"allow-simulated", "node-timeout", "trusted-model"};
  for (config::DaemonFlag& flag : daemon.flags) {
    if (std::ranges::count(kLive, flag.name) > 0) continue;
    flag.read = [read = flag.read, &values = fixed[flag.name]](const Field& field) {
      read(field);
      values.push_back(field.Text());
    };
  }
  return daemon;
}

absl::StatusOr<Reread> ReadAgain(int argc, char** argv, const FixedValues& at_start) {
  ServerOptions options;
  bool has_lifeline = false;
  FixedValues fixed;
  RETURN_IF_ERROR(RereadDaemonFlags(Noting(Describe(options, has_lifeline), fixed), argc, argv));
  Reread read = {std::move(options.cluster)};
  for (const auto& [name, values] : fixed) {
    if (values != at_start.at(name)) {
      read.needs_restart.push_back(absl::StrReplaceAll(name, {{"-", "_"}}));
    }
  }
  return read;
}

}  // namespace

fs::path ReadFolder(const Field& field) {
  std::error_code error;
  const fs::path path = (fs::absolute(field.Text(), error) / "").lexically_normal().parent_path();
  if (error || Printable(path.native()) != path.native()) {
    field.Fail("must be a path in UTF-8, without control characters");
  }
  return path;
}

void ReadBlobFolder(const Field& field, StorageOptions& storage) {
  storage.blob_folder = ReadFolder(field);
  if (!storage.bucket_url.empty()) field.Fail("does not go with --blob-store; leave it out");
}

void ReadBlobStore(const Field& field, StorageOptions& storage) {
  const absl::StatusOr<BucketUrl> url = ParseBucketUrl(field.Text());
  if (!url.ok()) return field.Fail(url.status().message());
  const std::string prefix = url->Folder();
  if (prefix.size() > kMaxBlobPrefixBytes || !RE2::FullMatch(prefix, R"((\w[\w.=-]*/)*)")) {
    field.Fail("must have a prefix of up to 256 letters, digits and - _ . = with single slashes");
  }
  if (!storage.blob_folder.empty()) {
    field.Fail("does not go with --blob-dir; leave that out, and its files are moved");
  }
  storage.bucket_url = absl::StrCat(kBucketScheme, url->bucket, "/", prefix);
}

std::string ReadStoreUrl(const Field& field) {
  std::string url = field.Text();
  const std::string problem = sql::ProblemWithPostgresUrl(url);
  if (!problem.empty()) field.Fail(problem);
  return url;
}

std::optional<int> ReadSettings(int argc, char** argv, ServerOptions& options, bool& has_lifeline) {
  FixedValues fixed;
  config::DaemonDescription daemon = Noting(Describe(options, has_lifeline), fixed);
  daemon.before_reading = [&](const std::string& file) {
    options.config.file = file;
    options.config.text = ConfigWatcher::TextOf(file);
  };
  const std::optional<int> exit_code = ReadDaemonFlags(daemon, argc, argv);
  options.config.read = [=] { return ReadAgain(argc, argv, fixed); };
  return exit_code;
}

}  // namespace muster
