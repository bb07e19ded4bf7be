#include "coordinator/store/backup/access_history.h"

#include "absl/container/flat_hash_set.h"
#include "common/status/macros.h"

namespace muster {
namespace {

// To the microsecond, so no other cluster has it.
auto IdentityOf(const AuditEntry& entry) {
  return std::tuple(entry.time, entry.action, entry.subject);
}

// `later` are the entries that the backup lacks.
void DeleteSecretsOfRemovedUsers(const std::vector<const AuditEntry*>& later, Store& store) {
  for (const AuditEntry* entry : later) {
    if (entry->action != "user.remove" || entry->subject == kAdminName) continue;
    store.database().Change("DELETE FROM secrets WHERE owner = ? AND update_micros <= ?",
                            {entry->subject, absl::ToUnixMicros(entry->time)});
  }
}

std::vector<Credential> SuspendUnknown(std::vector<Credential> restored,
                                       const std::vector<Credential>& current) {
  absl::flat_hash_set<std::string_view> valid;
  for (const Credential& known : current) {
    if (!known.is_suspended) valid.insert(known.token_digest);
  }
  for (Credential& credential : restored) {
    // Without the nodes, their jobs would be lost.
    credential.is_suspended |=
        credential.role != Role::kAgent && !valid.contains(credential.token_digest);
  }
  return restored;
}

}  // namespace

absl::StatusOr<AccessHistory> ReadAccessHistory(Store& store) {
  AccessHistory history;
  ASSIGN_OR_RETURN(history.credentials, store.LoadCredentials());
  ASSIGN_OR_RETURN(history.last_job_sequence, store.LastJobSequence());
  RETURN_IF_ERROR(store.VisitAudit("", INT64_MAX, INT64_MAX, [&](int64_t, const AuditEntry& entry) {
    history.audit.push_back(entry);
  }));
  std::ranges::reverse(history.audit);
  return history;
}

absl::StatusOr<int64_t> CarryAccessOver(const AccessHistory& before, Store& store) {
  ASSIGN_OR_RETURN(const AccessHistory restored, ReadAccessHistory(store));
  absl::flat_hash_set<decltype(IdentityOf(AuditEntry()))> in_backup;
  for (const AuditEntry& entry : restored.audit) in_backup.insert(IdentityOf(entry));
  std::vector<const AuditEntry*> later;
  // A backup's last entry is the one about its making.
  bool continues = false;
  for (const AuditEntry& entry : before.audit) {
    if (!in_backup.contains(IdentityOf(entry))) {
      later.push_back(&entry);
    } else if (IdentityOf(entry) == IdentityOf(restored.audit.back())) {
      continues = true;
    }
  }
  const std::vector<Credential> credentials =
      continues ? before.credentials : SuspendUnknown(restored.credentials, before.credentials);
  const auto is_shared = [](const Credential& c) {
    return c.role != Role::kAgent && !c.is_suspended;
  };
  if (later.size() < before.audit.size() || std::ranges::any_of(credentials, is_shared)) {
    for (const AuditEntry* entry : later) store.Audit(*entry);
    DeleteSecretsOfRemovedUsers(later, store);
  }
  // Sequences tell a name's holders apart, so none is given twice.
  int64_t last_job = before.last_job_sequence;
  store.database().Change("DELETE FROM credentials");
  for (const Credential& credential : credentials) {
    last_job = std::max(last_job, credential.first_job - 1);
    store.PutCredential(credential);
  }
  store.database().Change("UPDATE epoch SET last_job = ?", {last_job});
  return std::ranges::count_if(credentials, &Credential::is_suspended);
}

}  // namespace muster
