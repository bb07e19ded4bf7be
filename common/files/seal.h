// Authenticated encryption of short values, with AES-256-GCM.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace muster {

inline constexpr int kSealingKeyBytes = 32;

// The result opens only with the same key and label.
std::string Seal(std::string_view key, std::string_view label, std::string_view value);
// Nothing if it is damaged, or was sealed with another key or label.
std::optional<std::string> Unseal(std::string_view key, std::string_view label,
                                  std::string_view sealed);

// A key for one purpose, which tells nothing of `key` or of those for other purposes.
std::string DeriveKey(std::string_view key, std::string_view purpose);

}  // namespace muster
