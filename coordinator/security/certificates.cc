#include "coordinator/security/certificates.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/files/digest.h"
#include "common/os/network.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr int kValidDays = 30 * 365;
constexpr int kBackdatedDays = 30;  // A node's clock may be behind.

struct Free {
  void operator()(BIO* bio) const { BIO_free(bio); }
  void operator()(EVP_PKEY* key) const { EVP_PKEY_free(key); }
  void operator()(X509* certificate) const { X509_free(certificate); }
  void operator()(X509_EXTENSION* extension) const { X509_EXTENSION_free(extension); }
};
template <typename T>
using Owned = std::unique_ptr<T, Free>;

struct Identity {
  Owned<EVP_PKEY> key;
  Owned<X509> certificate;
};

using Extensions = std::vector<std::pair<int, std::string>>;

// Without an issuer, the certificate signs itself.
absl::StatusOr<Identity> Issue(const std::string& name, Extensions extensions,
                               const Identity* issuer) {
  Identity made = {Owned<EVP_PKEY>(EVP_EC_gen("P-256")), Owned<X509>(X509_new())};
  if (issuer == nullptr) issuer = &made;
  X509* certificate = made.certificate.get();
  const auto* name_bytes = reinterpret_cast<const unsigned char*>(name.c_str());
  bool ok = made.key && certificate != nullptr && X509_set_version(certificate, X509_VERSION_3) &&
            ASN1_INTEGER_set_uint64(X509_get_serialNumber(certificate),
                                    std::stoull("1" + RandomHex(7), nullptr, 16)) &&
            X509_time_adj_ex(X509_getm_notBefore(certificate), -kBackdatedDays, 0, nullptr) &&
            X509_time_adj_ex(X509_getm_notAfter(certificate), kValidDays, 0, nullptr) &&
            X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                       name_bytes, -1, -1, 0) &&
            X509_set_issuer_name(certificate, X509_get_subject_name(issuer->certificate.get())) &&
            X509_set_pubkey(certificate, made.key.get());
  X509V3_CTX context = {};
  X509V3_set_ctx(&context, issuer->certificate.get(), certificate, nullptr, nullptr, 0);
  extensions.emplace_back(NID_subject_key_identifier, "hash");
  for (const auto& [id, value] : extensions) {
    const Owned<X509_EXTENSION> extension(
        ok ? X509V3_EXT_conf_nid(nullptr, &context, id, value.c_str()) : nullptr);
    ok = extension && X509_add_ext(certificate, extension.get(), -1);
  }
  if (ok && X509_sign(certificate, issuer->key.get(), EVP_sha256()) > 0) return made;
  return absl::InternalError(
      absl::StrCat("cannot make a certificate: ", ERR_error_string(ERR_get_error(), nullptr)));
}

std::string Written(const std::function<void(BIO*)>& write) {
  const Owned<BIO> memory(BIO_new(BIO_s_mem()));
  write(memory.get());
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(memory.get(), &data));
  return {data, size};
}

std::string CertificatePem(const Identity& identity) {
  return Written([&](BIO* out) { PEM_write_bio_X509(out, identity.certificate.get()); });
}

std::string KeyPem(const Identity& identity) {
  return Written([&](BIO* out) {
    PEM_write_bio_PrivateKey(out, identity.key.get(), nullptr, nullptr, 0, nullptr, nullptr);
  });
}

absl::StatusOr<Identity> LoadAuthority(const fs::path& file) {
  ASSIGN_OR_RETURN(const std::string pem, ReadFile(file, kMiB));
  const auto source = [&] {
    return Owned<BIO>(BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())));
  };
  char no_password[] = "";  // Or OpenSSL would ask on the terminal.
  Identity authority = {
      Owned<EVP_PKEY>(PEM_read_bio_PrivateKey(source().get(), nullptr, nullptr, no_password)),
      Owned<X509>(PEM_read_bio_X509(source().get(), nullptr, nullptr, nullptr))};
  if (authority.key && authority.certificate &&
      X509_check_private_key(authority.certificate.get(), authority.key.get()) == 1) {
    return authority;
  }
  return absl::DataLossError(absl::StrCat(
      Printable(file.native()), " must hold a certificate and its key; restore it from a backup, ",
      "or remove it and hand out admin.yaml and join.yaml again"));
}

absl::StatusOr<Identity> LoadOrMakeAuthority(const fs::path& file) {
  if (std::error_code ignored; fs::exists(file, ignored)) return LoadAuthority(file);
  ASSIGN_OR_RETURN(Identity authority, Issue("Muster CA " + RandomHex(4),
                                             {{NID_basic_constraints, "critical,CA:TRUE,pathlen:0"},
                                              {NID_key_usage, "critical,keyCertSign"}},
                                             nullptr));
  RETURN_IF_ERROR(WritePrivateFile(file, KeyPem(authority) + CertificatePem(authority)));
  return authority;
}

}  // namespace

bool IsHostNameOrAddress(const std::string& host) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  };
  return IsIpAddress(host) ||
         (!host.empty() && host.size() <= 253 && std::ranges::all_of(host, is_allowed));
}

absl::StatusOr<ServerCertificate> IssueServerCertificate(const fs::path& authority_file,
                                                         const std::set<std::string>& hosts) {
  ASSIGN_OR_RETURN(const Identity authority, LoadOrMakeAuthority(authority_file));
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    if (IsHostNameOrAddress(host)) names.push_back((IsIpAddress(host) ? "IP:" : "DNS:") + host);
  }
  ASSIGN_OR_RETURN(const Identity server, Issue("Muster coordinator",
                                                {{NID_basic_constraints, "critical,CA:FALSE"},
                                                 {NID_key_usage, "critical,digitalSignature"},
                                                 {NID_ext_key_usage, "serverAuth"},
                                                 {NID_authority_key_identifier, "keyid"},
                                                 {NID_subject_alt_name, absl::StrJoin(names, ",")}},
                                                &authority));
  return ServerCertificate{CertificatePem(authority), CertificatePem(server), KeyPem(server)};
}

}  // namespace muster
