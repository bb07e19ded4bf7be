#include "coordinator/security/vault.h"

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/strip.h"
#include "common/files/digest.h"
#include "common/files/seal.h"
#include "common/rpc/errors.h"
#include "common/status/macros.h"
#include "common/text/decode.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr std::string_view kKeyHeading = "muster-secret-key-1";

}  // namespace

absl::StatusOr<Vault> Vault::Open(const fs::path& key_file) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(key_file, ignored))) {
    RETURN_IF_ERROR(WritePrivateFile(
        key_file, absl::StrCat(kKeyHeading, " ", RandomHex(kSealingKeyBytes), "\n")));
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(key_file, kKiB));
  const DecodedText decoded = DecodeText(text);
  std::string_view digits = decoded.text;
  std::string key;
  if (absl::ConsumePrefix(&digits, kKeyHeading) &&
      absl::HexStringToBytes(absl::StripAsciiWhitespace(digits), &key) &&
      key.size() == kSealingKeyBytes) {
    return Vault(std::move(key));
  }
  return absl::InvalidArgumentError(
      absl::StrCat(Printable(key_file.native()), " is no key that this release knows; restore it, ",
                   "or remove it and have the users set their secrets again"));
}

std::string Vault::Seal(std::string_view owner, std::string_view name,
                        std::string_view value) const {
  return muster::Seal(key_, absl::StrCat(name, "=", owner), value);
}

std::optional<std::string> Vault::Unseal(std::string_view owner, std::string_view name,
                                         std::string_view sealed) const {
  return muster::Unseal(key_, absl::StrCat(name, "=", owner), sealed);
}

std::string Vault::KeyOfAttempt(std::string_view attempt_id) const {
  return DeriveKey(key_, absl::StrCat("attempt ", attempt_id));
}

std::string Vault::KeyDigest() const { return DigestOf(key_); }

absl::StatusOr<std::string> RevealSecret(Store& store, const Vault& vault, std::string_view owner,
                                         std::string_view name) {
  ASSIGN_OR_RETURN(const std::string sealed, store.FindSecret(owner, name));
  if (std::optional<std::string> value = vault.Unseal(owner, name, sealed)) return *value;
  return ApiError(
      v1::ERROR_REASON_SECRET_NOT_FOUND,
      absl::StrCat("the secret ", name,
                   sealed.empty() ? " is not set" : " does not open with the coordinator's key",
                   "; `muster secret set ", name, "` sets it"));
}

}  // namespace muster
