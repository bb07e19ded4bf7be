#include "coordinator/security/given_credentials.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/config/connection.h"
#include "common/status/macros.h"
#include "common/text/units.h"
#include "coordinator/security/credentials.h"

namespace muster {
namespace {

absl::Status WrongCredentials(std::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat("--credentials: ", problem));
}

absl::StatusOr<std::string> GivenToken(const fs::path& file, std::string_view authority) {
  ASSIGN_OR_RETURN(const Connection connection, LoadConnection(file));
  if (!HasTokenLength(connection.token)) {
    return WrongCredentials(absl::StrCat(file.native(), " needs a token of 32 to 256 bytes"));
  }
  if (!absl::StrContains(authority, absl::StripAsciiWhitespace(connection.ca))) {
    return WrongCredentials(
        absl::StrCat("the `ca` of ", file.native(), " must be the certificate in authority.pem"));
  }
  return connection.token;
}

}  // namespace

absl::StatusOr<GivenTokens> TakeGivenCredentials(const fs::path& folder,
                                                 const fs::path& authority_file) {
  GivenTokens tokens;
  if (folder.empty()) return tokens;
  const absl::StatusOr<std::string> authority = ReadFile(folder / "authority.pem", kMiB);
  if (!authority.ok()) return WrongCredentials(authority.status().message());
  if (!absl::StrContains(*authority, "PRIVATE KEY-----")) {
    return WrongCredentials("authority.pem must hold a certificate and its key");
  }
  ASSIGN_OR_RETURN(tokens.admin, GivenToken(folder / "admin.yaml", *authority));
  ASSIGN_OR_RETURN(tokens.join, GivenToken(folder / "join.yaml", *authority));
  if (tokens.admin == tokens.join) {
    return WrongCredentials("admin.yaml and join.yaml need different tokens");
  }
  if (ReadFile(authority_file, kMiB).value_or("") != *authority) {
    RETURN_IF_ERROR(WritePrivateFile(authority_file, *authority));
  }
  return tokens;
}

}  // namespace muster
