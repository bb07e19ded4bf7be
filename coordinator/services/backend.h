#pragma once

#include "common/status/macros.h"
#include "coordinator/blobs/blob_store.h"
#include "coordinator/blobs/retention/disk_shares.h"
#include "coordinator/blobs/retention/job_changes.h"
#include "coordinator/core/describe/job_view.h"
#include "coordinator/engine/config_watcher.h"
#include "coordinator/engine/engine.h"
#include "coordinator/engine/job_signals.h"
#include "coordinator/security/access.h"
#include "coordinator/security/blob_permits.h"
#include "coordinator/security/gate.h"
#include "coordinator/security/vault.h"
#include "coordinator/services/exec_relay.h"
#include "coordinator/store/log_store.h"

namespace muster {

// What the services work with. All of it is thread-safe and outlives them.
struct Backend {
  Engine& engine;
  JobSignals& signals;
  Credentials& credentials;
  const BlobStore& blobs;
  const LogStore& logs;
  const Vault& vault;
  ExecRelay& execs;
  ConfigWatcher& config;
  Gate& gate;
  BlobPermits& permits;
  AfterFiles& after_files;
  DiskShares& shares;
  JobChanges& changes;
  bool has_given_credentials = false;

  using CallersChange = std::function<absl::Status(EngineState&, const Credential&, absl::Time)>;

  // Commits a change, unless the call's token has been revoked since it passed the gate.
  absl::Status Write(const grpc::ServerContextBase& call, const CallersChange& change,
                     Engine::Look look = nullptr) const {
    const Credential caller = credentials.CallerOf(call);
    const auto checked = [&](EngineState& state, absl::Time now) {
      return credentials.IsValid(caller) ? change(state, caller, now)
                                         : absl::PermissionDeniedError("the token was revoked");
    };
    return engine.Write(checked, std::move(look));
  }

  absl::StatusOr<JobRecord> FindJob(std::string_view id_or_name,
                                    std::string_view owner = "") const {
    return engine.Read([&](EngineState& state) { return state.FindJob(id_or_name, owner); });
  }

  // `verb` is as for CheckOwner.
  absl::StatusOr<JobRecord> FindOwnJob(const Credential& caller, std::string_view id_or_name,
                                       std::string_view verb) const {
    ASSIGN_OR_RETURN(JobRecord job, FindJob(id_or_name, caller.name));
    RETURN_IF_ERROR(CheckOwner(caller, job, verb));
    return job;
  }

  absl::StatusOr<v1::Job> ViewJob(const Credential& caller, std::string_view id_or_name) const {
    return engine.Read([&](EngineState& state) -> absl::StatusOr<v1::Job> {
      ASSIGN_OR_RETURN(const JobRecord job, state.FindJob(id_or_name, caller.name));
      v1::Job view = JobViewer(state.cluster).View(job);
      HidePrivateParts(caller, job, view);
      return view;
    });
  }
};

}  // namespace muster
