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

// Looked up once, which OpenSSL would otherwise do for each digest.
const EVP_MD* Sha256() {
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  return kSha256;
}

}  // namespace

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK(EVP_DigestInit_ex(context_.get(), Sha256(), nullptr));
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
  int hexadecimal = 0;  // Counted without a branch, since digits and letters come at random.
  for (const char c : text) {
    hexadecimal += static_cast<int>(static_cast<unsigned char>(c - '0') < 10) +
                   static_cast<int>(static_cast<unsigned char>(c - 'a') < 6);
  }
  return text.size() == 64 && hexadecimal == 64;
}

RawDigest ToRaw(std::string_view digest) {
  const auto value = [](char digit) { return (digit & 15) + 9 * (digit >> 6); };
  RawDigest raw = {};
  for (size_t i = 0; i < std::min(raw.size(), digest.size() / 2); ++i) {
    raw[i] = static_cast<char>(16 * value(digest[2 * i]) + value(digest[2 * i + 1]));
  }
  return raw;
}

std::string ToHex(const RawDigest& digest) {
  return absl::BytesToHexString({digest.data(), digest.size()});
}

std::string RandomHex(int bytes) {
  std::string random(bytes, '\0');
  PCHECK(::getrandom(random.data(), random.size(), 0) == bytes);
  return absl::BytesToHexString(random);
}

}  // namespace muster
