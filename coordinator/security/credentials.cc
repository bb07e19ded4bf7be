#include "coordinator/security/credentials.h"

#include "absl/strings/match.h"
#include "absl/time/clock.h"
#include "common/files/digest.h"

namespace muster {
namespace {

bool IsInForce(const Credential& credential) {
  return !credential.is_suspended && credential.expires > absl::Now();
}

}  // namespace

std::string_view HeaderIn(const CallMetadata& metadata, const char* name) {
  const auto entry = metadata.find(name);
  if (entry == metadata.end()) return "";
  return {entry->second.data(), entry->second.size()};
}

std::string_view TokenIn(const CallMetadata& metadata) {
  return BearerToken(HeaderIn(metadata, "authorization"));
}

std::string_view BearerToken(std::string_view header) {
  constexpr std::string_view kScheme = "Bearer ";
  return absl::StartsWithIgnoreCase(header, kScheme) ? header.substr(kScheme.size()) : "";
}

void Credentials::Replace(const std::vector<Credential>& stored) {
  const absl::MutexLock lock(mutex_);
  ++revocations_;
  by_digest_.clear();
  for (const Credential& credential : stored) by_digest_[credential.token_digest] = credential;
}

std::optional<Credential> Credentials::Find(std::string_view token) const {
  std::optional<Credential> found = FindAny(token);
  if (found && !IsInForce(*found)) found.reset();
  return found;
}

std::optional<Credential> Credentials::FindAny(std::string_view token) const {
  const std::string digest = DigestOf(token);
  const absl::ReaderMutexLock lock(mutex_);
  const auto entry = by_digest_.find(digest);
  return entry != by_digest_.end() ? std::optional(entry->second) : std::nullopt;
}

Credential Credentials::CallerOf(const grpc::ServerContextBase& call) const {
  return Find(TokenIn(call.client_metadata())).value_or(Credential());
}

bool Credentials::IsValid(const Credential& credential) const {
  const absl::ReaderMutexLock lock(mutex_);
  const auto entry = by_digest_.find(credential.token_digest);
  return entry != by_digest_.end() && IsInForce(entry->second);
}

std::vector<Credential> Credentials::Select(const Filter& wanted) const {
  std::vector<Credential> found;
  const absl::ReaderMutexLock lock(mutex_);
  for (const auto& [digest, credential] : by_digest_) {
    if (wanted(credential)) found.push_back(credential);
  }
  return found;
}

void Credentials::Add(const Credential& credential, Store& store) {
  const absl::MutexLock lock(mutex_);
  store.PutCredential(credential);
  by_digest_[credential.token_digest] = credential;
}

size_t Credentials::Remove(const Filter& unwanted, Store& store) {
  const absl::MutexLock lock(mutex_);
  return absl::erase_if(by_digest_, [&](const auto& entry) {
    if (!unwanted(entry.second)) return false;
    ++revocations_;
    store.DeleteCredential(entry.first);
    return true;
  });
}

}  // namespace muster
