// Encrypts users' secrets for the store. Thread-safe.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "coordinator/store/store.h"

namespace muster {

class Vault {
 public:
  // Makes the key file if there is none.
  static absl::StatusOr<Vault> Open(const fs::path& key_file);

  // The result opens only under the same owner and name, so a row cannot be moved to another user.
  std::string Seal(std::string_view owner, std::string_view name, std::string_view value) const;
  // Nothing if it is damaged, or was sealed with another key.
  std::optional<std::string> Unseal(std::string_view owner, std::string_view name,
                                    std::string_view sealed) const;

  // For GetSuppliesResponse.sealing_key.
  std::string KeyOfAttempt(std::string_view attempt_id) const;

  // Tells keys apart, and gives none away.
  std::string KeyDigest() const;

 private:
  explicit Vault(std::string key) : key_(std::move(key)) {}

  std::string key_;
};

// SECRET_NOT_FOUND, with what to do, if the user lacks it or it no longer opens.
absl::StatusOr<std::string> RevealSecret(Store& store, const Vault& vault, std::string_view owner,
                                         std::string_view name);

}  // namespace muster
