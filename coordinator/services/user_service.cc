#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/files/digest.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/text/names.h"
#include "common/text/printable.h"
#include "coordinator/services/listing.h"
#include "coordinator/services/services.h"
#include "muster/v1/users.grpc.pb.h"

namespace muster {
namespace {

constexpr size_t kMaxUsers = 10'000;
constexpr int64_t kLongestLifetimeSeconds = int64_t{100} * 366 * 24 * 3600;

bool IsPersonRole(Role role) {
  return role == Role::kAdmin || role == Role::kUser || role == Role::kViewer;
}

bool IsAccount(std::string_view account) {
  const std::vector<std::string_view> ids = absl::StrSplit(account, ':');
  const auto is_id = [](std::string_view id) {
    uint32_t number = 0;
    return std::ranges::all_of(id, absl::ascii_isdigit) && absl::SimpleAtoi(id, &number);
  };
  if (ids.size() > 1) return ids.size() == 2 && std::ranges::all_of(ids, is_id);
  return account.size() <= 128 && !account.starts_with('-') &&
         std::ranges::all_of(account, absl::ascii_isgraph) && !absl::StrContains(account, '/');
}

absl::Status CheckNewUser(const v1::AddUserRequest& request) {
  if (!IsValidName(request.name())) {
    return InvalidRequest(absl::StrCat("a user's name must be ", kNameRule));
  }
  if (request.name() == kAdminName || request.name() == kJoinName) {
    return InvalidRequest(absl::StrCat("the name `", request.name(), "` belongs to ",
                                       request.name(), ".yaml; choose another"));
  }
  if (!request.role().empty() && !IsPersonRole(FromName<Role>(request.role()))) {
    return InvalidRequest(absl::StrCat("a role must be admin, user or viewer, not ",
                                       Quoted(request.role()),
                                       "; an agent gets its own by joining"));
  }
  if (!IsAccount(request.account())) {
    return InvalidRequest("an account must be a Unix user's name of up to 128 bytes, or UID:GID");
  }
  const std::string& token = request.token();
  if (!HasTokenLength(token) || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return InvalidRequest("a token must have 32 to 256 visible ASCII characters");
  }
  const int64_t seconds = request.lifetime().seconds();
  if (request.has_lifetime() && (seconds < 1 || seconds > kLongestLifetimeSeconds)) {
    return InvalidRequest("a token's lifetime must be from 1 second to 100 years");
  }
  return absl::OkStatus();
}

// `old` is null for a new user. What the request leaves out stays as it was.
absl::StatusOr<Credential> CredentialFor(const v1::AddUserRequest& request, const Credential* old,
                                         int64_t next_job) {
  Credential added =
      old != nullptr
          ? *old
          : Credential{.name = request.name(), .account = request.name(), .first_job = next_job};
  added.token_digest = DigestOf(request.token());
  added.is_suspended = false;
  if (!request.role().empty()) added.role = FromName<Role>(request.role());
  if (!request.account().empty()) added.account = request.account();
  if (request.never_expires()) added.expires = absl::InfiniteFuture();
  if (request.has_lifetime()) added.expires = absl::Now() + FromProto(request.lifetime());
  if (added.role == Role::kNone)
    return InvalidRequest("a new user needs --role admin, user or viewer");
  if (added.expires <= absl::Now()) {
    return InvalidRequest(absl::StrCat("the token of ", added.name,
                                       " has expired; give the new one --expires 90d, or never"));
  }
  return added;
}

absl::Status NoSuchUser(const std::string& name) {
  return ApiError(v1::ERROR_REASON_USER_NOT_FOUND, absl::StrCat("there is no user ", Quoted(name),
                                                                "; `muster user list` names them"));
}

v1::User ViewUser(const Credential& credential) {
  v1::User user;
  user.set_name(credential.name);
  user.set_role(Name(credential.role));
  user.set_suspended(credential.is_suspended);
  if (credential.role != Role::kViewer) {
    user.set_account(credential.account.empty() ? kDefaultAccount : credential.account);
  }
  if (credential.expires != absl::InfiniteFuture()) {
    *user.mutable_expire_time() = ToProto(credential.expires);
  }
  return user;
}

class UserService final : public v1::UserService::Service {
 public:
  explicit UserService(const Backend& backend) : backend_(backend) {}

  grpc::Status GetCaller(grpc::ServerContext* call, const v1::GetCallerRequest* /*request*/,
                         v1::GetCallerResponse* response) override {
    const Credential caller = backend_.credentials.CallerOf(*call);
    response->set_name(caller.name);
    response->set_role(Name(caller.role));
    return grpc::Status::OK;
  }

  grpc::Status AddUser(grpc::ServerContext* call, const v1::AddUserRequest* request,
                       v1::AddUserResponse* response) override {
    if (const absl::Status status = CheckNewUser(*request); !status.ok()) return ToGrpc(status);
    return Revoking(*call, [&](EngineState& state, AuditEntry& entry) {
      return Add(*request, state, entry, *response->mutable_user());
    });
  }

  grpc::Status ListUsers(grpc::ServerContext* /*call*/, const v1::ListUsersRequest* /*request*/,
                         v1::ListUsersResponse* response) override {
    std::map<std::string, v1::User> by_name;  // The first admin may have several tokens.
    for (const Credential& person : People()) {
      if (!by_name[person.name].suspended()) by_name[person.name] = ViewUser(person);
    }
    for (auto& [name, user] : by_name) {
      const DiskUsage::Bytes kept = backend_.shares.usage().Of(name);
      user.set_stored_bytes(kept.files + kept.logs);
      *response->add_users() = std::move(user);
    }
    return grpc::Status::OK;
  }

  grpc::Status RemoveUser(grpc::ServerContext* call, const v1::RemoveUserRequest* request,
                          v1::RemoveUserResponse* /*response*/) override {
    return Revoking(*call, [&](EngineState& state, AuditEntry& entry) {
      return Remove(*request, state, entry);
    });
  }

  grpc::Status ConfirmUsers(grpc::ServerContext* call, const v1::ConfirmUsersRequest* request,
                            v1::ConfirmUsersResponse* response) override {
    return ToGrpc(
        backend_.Write(*call, [&](EngineState& state, const Credential& caller, absl::Time now) {
          return Confirm(*request, state.store, {now, caller.name, "user.confirm"}, *response);
        }));
  }

  grpc::Status ListAuditEvents(grpc::ServerContext* /*call*/,
                               const v1::ListAuditEventsRequest* request,
                               v1::ListAuditEventsResponse* response) override {
    return ToGrpc(backend_.engine.Read([&](EngineState& state) {
      return muster::ListAuditEvents(state.store, *request, *response);
    }));
  }

 private:
  std::vector<Credential> People() const {
    return backend_.credentials.Select([](const Credential& c) { return IsPersonRole(c.role); });
  }

  // Commits a change, with the entry if it fills that in, and ends the streams that it outdates.
  grpc::Status Revoking(
      const grpc::ServerContext& call,
      const std::function<absl::Status(EngineState&, AuditEntry&)>& change) const {
    const absl::Status status =
        backend_.Write(call, [&](EngineState& state, const Credential& caller, absl::Time now) {
          AuditEntry entry = {now, caller.name};
          RETURN_IF_ERROR(change(state, entry));
          if (!entry.action.empty()) state.store.Audit(entry);
          return absl::OkStatus();
        });
    backend_.gate.EndInvalidStreams();
    return ToGrpc(status);
  }

  absl::Status Add(const v1::AddUserRequest& request, EngineState& state, AuditEntry& entry,
                   v1::User& user) const {
    if (const std::optional<Credential> known = backend_.credentials.FindAny(request.token())) {
      if (known->name != request.name() || !IsPersonRole(known->role) ||
          (!request.role().empty() && Name(known->role) != request.role())) {
        return InvalidRequest("the token is in use; make a new one");
      }
      user = ViewUser(*known);
      return absl::OkStatus();
    }
    const std::vector<Credential> people = People();
    const auto old = std::ranges::find(people, request.name(), &Credential::name);
    const bool exists = old != people.end();
    if (exists && !request.replace()) {
      return ApiError(v1::ERROR_REASON_USER_EXISTS,
                      absl::StrCat("the user ", request.name(),
                                   " exists; `--replace` makes a new token and revokes the old"));
    }
    if (!exists && people.size() >= kMaxUsers) {
      return InvalidRequest("a cluster may have 10,000 users; remove some with `muster user rm`");
    }
    ASSIGN_OR_RETURN(
        const Credential added,
        CredentialFor(request, exists ? &*old : nullptr, state.cluster.jobs().last_sequence() + 1));
    if (!exists) RETURN_IF_ERROR(backend_.permits.user_blobs().Forget(added.name));
    backend_.credentials.Remove(
        [&](const Credential& c) { return IsPersonRole(c.role) && c.name == added.name; },
        state.store);
    backend_.credentials.Add(added, state.store);
    if (!exists && backend_.shares.usage().Of(added.name).files > 0)
      backend_.changes.AskForRecount();
    entry.action = exists ? "user.replace" : "user.add";
    entry.subject = added.name;
    entry.detail = absl::StrCat("role ", Name(added.role), ", account ", added.account);
    user = ViewUser(added);
    return absl::OkStatus();
  }

  absl::Status Confirm(const v1::ConfirmUsersRequest& request, Store& store, AuditEntry entry,
                       v1::ConfirmUsersResponse& response) const {
    const std::set<std::string> names(request.names().begin(), request.names().end());
    std::vector<Credential> meant = backend_.credentials.Select([&](const Credential& c) {
      return c.role != Role::kAgent && (names.empty() || names.contains(c.name));
    });
    std::set<std::string> unknown = names;
    for (const Credential& credential : meant) unknown.erase(credential.name);
    if (!unknown.empty()) return NoSuchUser(*unknown.begin());
    std::set<std::string> digests;
    std::erase_if(meant, [](const Credential& c) { return !c.is_suspended; });
    for (const Credential& credential : meant) digests.insert(credential.token_digest);
    backend_.credentials.Remove(
        [&](const Credential& c) { return digests.contains(c.token_digest); }, store);
    std::set<std::string> confirmed;
    for (Credential& credential : meant) {
      credential.is_suspended = false;
      backend_.credentials.Add(credential, store);
      confirmed.insert(credential.name);
    }
    for (const std::string& name : confirmed) {
      entry.subject = name;
      store.Audit(entry);
      response.add_names(name);
    }
    return absl::OkStatus();
  }

  absl::Status Remove(const v1::RemoveUserRequest& request, EngineState& state,
                      AuditEntry& entry) const {
    const std::string& name = request.name();
    if (backend_.has_given_credentials && !request.node() &&
        (name == kAdminName || name == kJoinName)) {
      return InvalidRequest(absl::StrCat("this token comes from --credentials; change it in ", name,
                                         ".yaml there, and restart the coordinator"));
    }
    SecretTimes secrets;
    if (!request.node() && name != kAdminName) {  // That one only gets a new token.
      ASSIGN_OR_RETURN(secrets, state.store.ListSecrets(name));
    }
    const auto is_meant = [&](const Credential& c) {
      return c.name == name && (c.role == Role::kAgent) == request.node();
    };
    if (backend_.credentials.Remove(is_meant, state.store) == 0) {
      return request.node()
                 ? ApiError(v1::ERROR_REASON_NODE_NOT_FOUND,
                            absl::StrCat("no node named ", Quoted(name), " has a credential"))
                 : NoSuchUser(name);
    }
    for (const auto& [secret, updated] : secrets) state.store.DeleteSecret(name, secret);
    if (request.node()) state.cluster.nodes().Retire(name, entry.time);
    entry.action = request.node() ? "node.revoke" : "user.remove";
    entry.subject = name;
    return absl::OkStatus();
  }

  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeUserService(const Backend& backend) {
  return std::make_unique<UserService>(backend);
}

}  // namespace muster
