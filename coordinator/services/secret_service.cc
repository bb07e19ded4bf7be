#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"
#include "common/rpc/time.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "coordinator/core/spec/check.h"
#include "coordinator/services/services.h"
#include "muster/v1/secrets.grpc.pb.h"

namespace muster {
namespace {

constexpr size_t kMaxValueBytes = 64 * kKiB;
constexpr size_t kMaxSecretsPerUser = 256;

// No message repeats the name, which may be a value that was pasted in the wrong place.
absl::Status Check(const v1::SetSecretRequest& request) {
  if (const auto problem = ProblemWithVariable(request.name())) {
    return InvalidRequest("the secret's name " + *problem);
  }
  const std::string& value = request.value();
  if (value.empty() || value.size() > kMaxValueBytes || value.find('\0') != std::string::npos) {
    return InvalidRequest("a secret must have from 1 byte to 64 KiB, without a NUL character");
  }
  return absl::OkStatus();
}

class SecretService final : public v1::SecretService::Service {
 public:
  explicit SecretService(const Backend& backend) : backend_(backend) {}

  grpc::Status SetSecret(grpc::ServerContext* call, const v1::SetSecretRequest* request,
                         v1::SetSecretResponse* /*response*/) override {
    if (const absl::Status status = Check(*request); !status.ok()) return ToGrpc(status);
    const std::string owner = OwnerOf(*call);
    const std::string& name = request->name();
    const std::string sealed = backend_.vault.Seal(owner, name, request->value());
    return ToGrpc(backend_.Write(
        *call,
        [&](EngineState& state, const Credential& /*caller*/, absl::Time now) -> absl::Status {
          ASSIGN_OR_RETURN(const SecretTimes secrets, state.store.ListSecrets(owner));
          if (secrets.size() >= kMaxSecretsPerUser && !secrets.contains(name)) {
            return InvalidRequest(
                "a user may have 256 secrets; remove one with `muster secret rm`");
          }
          state.store.PutSecret(owner, name, sealed, now);
          state.store.Audit({now, owner, "secret.set", name});
          return absl::OkStatus();
        }));
  }

  grpc::Status ListSecrets(grpc::ServerContext* call, const v1::ListSecretsRequest* /*request*/,
                           v1::ListSecretsResponse* response) override {
    const absl::StatusOr<SecretTimes> secrets = backend_.engine.Read(
        [&](EngineState& state) { return state.store.ListSecrets(OwnerOf(*call)); });
    if (!secrets.ok()) return ToGrpc(secrets.status());
    for (const auto& [name, updated] : *secrets) {
      v1::Secret& secret = *response->add_secrets();
      secret.set_name(name);
      *secret.mutable_update_time() = ToProto(updated);
    }
    return grpc::Status::OK;
  }

  grpc::Status DeleteSecret(grpc::ServerContext* call, const v1::DeleteSecretRequest* request,
                            v1::DeleteSecretResponse* /*response*/) override {
    const std::string owner = OwnerOf(*call);
    return ToGrpc(backend_.Write(
        *call,
        [&](EngineState& state, const Credential& /*caller*/, absl::Time now) -> absl::Status {
          ASSIGN_OR_RETURN(const SecretTimes secrets, state.store.ListSecrets(owner));
          if (!secrets.contains(request->name())) {
            return ApiError(v1::ERROR_REASON_SECRET_NOT_FOUND,
                            absl::StrCat("you have no secret ", Quoted(request->name()),
                                         "; `muster secret list` names yours"));
          }
          state.store.DeleteSecret(owner, request->name());
          state.store.Audit({now, owner, "secret.remove", request->name()});
          return absl::OkStatus();
        }));
  }

 private:
  std::string OwnerOf(const grpc::ServerContext& call) const {
    return backend_.credentials.CallerOf(call).name;
  }

  const Backend backend_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeSecretService(const Backend& backend) {
  return std::make_unique<SecretService>(backend);
}

}  // namespace muster
