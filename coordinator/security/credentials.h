// The valid tokens, of which only digests are kept.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "coordinator/store/store.h"
#include "grpcpp/server_context.h"

namespace muster {

using CallMetadata = std::multimap<grpc::string_ref, grpc::string_ref>;

// Both are empty if there is none.
std::string_view HeaderIn(const CallMetadata& metadata, const char* name);
std::string_view TokenIn(const CallMetadata& metadata);
// The token in the value of an Authorization header; else empty.
std::string_view BearerToken(std::string_view header);

inline bool HasTokenLength(std::string_view token) {
  return token.size() >= 32 && token.size() <= 256;
}

// Thread-safe.
class Credentials {
 public:
  using Filter = std::function<bool(const Credential&)>;

  explicit Credentials(const std::vector<Credential>& stored) { Replace(stored); }

  void Replace(const std::vector<Credential>& stored);
  // Nothing for a token that has expired or is suspended.
  std::optional<Credential> Find(std::string_view token) const;
  // Also one that has expired or is suspended.
  std::optional<Credential> FindAny(std::string_view token) const;
  // The holder of a call's token. It has no role or name if the token has just been revoked.
  Credential CallerOf(const grpc::ServerContextBase& call) const;
  bool IsValid(const Credential& credential) const;
  // Rises whenever a token may have been revoked.
  int64_t revocations() const { return revocations_; }
  // Expired and suspended ones too.
  std::vector<Credential> Select(const Filter& wanted) const;

  // These also change `store`, which the caller commits. Remove returns how many there were.
  void Add(const Credential& credential, Store& store);
  size_t Remove(const Filter& unwanted, Store& store);

 private:
  std::atomic<int64_t> revocations_ = 0;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Credential> by_digest_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
