#include "common/files/seal.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <memory>

#include "absl/log/check.h"

namespace muster {
namespace {

// A sealed value is its format's version, a nonce, a tag and the ciphertext.
constexpr char kFormat = 1;
constexpr int kNonceBytes = 12;
constexpr int kTagBytes = 16;

unsigned char* Writable(std::string& text) { return reinterpret_cast<unsigned char*>(text.data()); }

const unsigned char* Bytes(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

// Encrypting fills in `tag`, and decrypting checks it.
std::optional<std::string> Crypt(bool encrypt, std::string_view key, std::string_view nonce,
                                 std::string_view label, std::string_view input, std::string& tag) {
  CHECK_EQ(std::ssize(key), kSealingKeyBytes);
  const std::unique_ptr<EVP_CIPHER_CTX, void (*)(EVP_CIPHER_CTX*)> owner(EVP_CIPHER_CTX_new(),
                                                                         EVP_CIPHER_CTX_free);
  EVP_CIPHER_CTX* cipher = owner.get();
  std::string output(input.size(), '\0');
  auto* out = Writable(output);
  int size = 0;
  CHECK(EVP_CipherInit_ex(cipher, EVP_aes_256_gcm(), nullptr, Bytes(key), Bytes(nonce), encrypt));
  CHECK(EVP_CipherUpdate(cipher, nullptr, &size, Bytes(label), static_cast<int>(label.size())));
  CHECK(EVP_CipherUpdate(cipher, out, &size, Bytes(input), static_cast<int>(input.size())));
  if (!encrypt) CHECK(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, kTagBytes, tag.data()));
  if (EVP_CipherFinal_ex(cipher, out + size, &size) != 1) return std::nullopt;
  if (encrypt) CHECK(EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_GET_TAG, kTagBytes, tag.data()));
  return output;
}

}  // namespace

std::string Seal(std::string_view key, std::string_view label, std::string_view value) {
  std::string nonce(kNonceBytes, '\0');
  CHECK_EQ(RAND_bytes(Writable(nonce), kNonceBytes), 1);
  std::string tag(kTagBytes, '\0');
  const std::string ciphertext = *Crypt(/*encrypt=*/true, key, nonce, label, value, tag);
  return kFormat + nonce + tag + ciphertext;
}

std::optional<std::string> Unseal(std::string_view key, std::string_view label,
                                  std::string_view sealed) {
  constexpr size_t kHeaderBytes = 1 + kNonceBytes + kTagBytes;
  if (sealed.size() <= kHeaderBytes || sealed.front() != kFormat) return std::nullopt;
  std::string tag(sealed.substr(1 + kNonceBytes, kTagBytes));
  return Crypt(/*encrypt=*/false, key, sealed.substr(1, kNonceBytes), label,
               sealed.substr(kHeaderBytes), tag);
}

std::string DeriveKey(std::string_view key, std::string_view purpose) {
  std::string derived(kSealingKeyBytes, '\0');
  CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), Bytes(purpose), purpose.size(),
             Writable(derived), nullptr));
  return derived;
}

}  // namespace muster
