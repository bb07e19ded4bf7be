#include "common/config/connection.h"

#include <openssl/x509.h>

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "common/config/addresses.h"
#include "common/config/document.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr int kConnectionFormat = 1;

// Laid out afresh, so that it does not matter how an editor folded or indented its lines. Empty
// unless it has certificates, and all of them are whole.
std::string TidiedCertificates(std::string text) {
  std::erase_if(text, absl::ascii_isspace);
  const std::vector<std::string_view> parts = absl::StrSplit(text, "-----BEGINCERTIFICATE-----");
  std::string pem;
  for (size_t i = 1; i < parts.size(); ++i) {
    const size_t end = parts[i].find("-----ENDCERTIFICATE-----");
    const std::string_view body = parts[i].substr(0, end);
    std::string der;
    if (end == std::string_view::npos || !absl::Base64Unescape(body, &der)) return "";
    const auto* bytes = reinterpret_cast<const unsigned char*>(der.data());
    X509* certificate = ::d2i_X509(nullptr, &bytes, std::ssize(der));
    if (certificate == nullptr) return "";
    ::X509_free(certificate);
    absl::StrAppend(&pem, "-----BEGIN CERTIFICATE-----\n",
                    absl::StrJoin(absl::StrSplit(body, absl::ByLength(64)), "\n"),
                    "\n-----END CERTIFICATE-----\n");
  }
  return pem;
}

}  // namespace

absl::StatusOr<Connection> LoadConnection(const fs::path& path) {
  using config::Field;
  ASSIGN_OR_RETURN(config::Document document, config::Document::Load(path));
  Connection connection;
  document.root().ReadKeys({
      {"version",
       [](const Field& field) {
         if (field.Integer(1, INT32_MAX) > kConnectionFormat) {
           field.Fail("is from a newer Muster; upgrade this program");
         }
       }},
      {"address", [&](const Field& field) { connection.address = field.Text(); }},
      {"token", [&](const Field& field) { connection.token = field.Text(); }},
      {"ca", [&](const Field& field) { connection.ca = TidiedCertificates(field.Text()); }},
  });
  constexpr std::string_view kFix = "; copy the file again from the coordinator's state folder";
  if (ParseAddresses(connection.address).empty()) {
    document.FailAt("address",
                    absl::StrCat("must be HOST:PORT, or up to 16 with commas between", kFix));
  }
  if (connection.token.empty() || !std::ranges::all_of(connection.token, absl::ascii_isgraph)) {
    document.FailAt("token", absl::StrCat("is missing or damaged", kFix));
  }
  if (connection.ca.empty()) {
    document.FailAt("ca", absl::StrCat("must hold a PEM certificate", kFix));
  }
  RETURN_IF_ERROR(document.status());
  return connection;
}

std::string ConnectionText(const Connection& connection) {
  const std::string indented_ca =
      absl::StrReplaceAll(absl::StripAsciiWhitespace(connection.ca), {{"\n", "\n  "}});
  const std::string_view quote = connection.address.starts_with('[') ? "\"" : "";
  return absl::StrCat("# Keep this file private: the token gives access to the cluster.\n",
                      "version: ", kConnectionFormat, "\naddress: ", quote, connection.address,
                      quote, "\ntoken: ", connection.token, "\nca: |\n  ", indented_ca, "\n");
}

absl::Status SaveConnection(const Connection& connection, const fs::path& path) {
  return WritePrivateFile(path, ConnectionText(connection));
}

}  // namespace muster
