#include "common/files/digest.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <sys/random.h>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace muster {
namespace {

// OpenSSL's clean-up at exit races with gRPC's threads, which are still winding down, and now and
// then aborts the program. It can only be declined before OpenSSL's first use.
[[maybe_unused]] const int kDeclinesCleanUp =
    ::OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);

}  // namespace

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(EVP_DigestInit_ex(context_.get(), EVP_sha256(), nullptr));
}

void Hasher::Update(std::string_view data) {
  CHECK(EVP_DigestUpdate(context_.get(), data.data(), data.size()));
}

std::string Hasher::Finish() {
  std::string digest(32, '\0');
  CHECK(
      EVP_DigestFinal_ex(context_.get(), reinterpret_cast<unsigned char*>(digest.data()), nullptr));
  return absl::BytesToHexString(digest);
}

std::string DigestOf(std::string_view data) {
  Hasher hasher;
  hasher.Update(data);
  return hasher.Finish();
}

bool IsDigest(std::string_view text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  PCHECK(::getrandom(random.data(), random.size(), 0) == bytes);
  return absl::BytesToHexString(random);
}

}  // namespace muster
