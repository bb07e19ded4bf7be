#include "trainer/data/checksum.h"

#include <openssl/evp.h>

#include <stdexcept>

#include "absl/strings/escaping.h"
#include "common/text/units.h"
#include "trainer/data/files.h"

namespace muster {
namespace {

void RequireOpenSsl(int result) {
  if (result != 1) throw std::runtime_error("OpenSSL cannot compute a checksum");
}

}  // namespace

Checksum::Checksum(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  RequireOpenSsl(context_ ? EVP_DigestInit(context_.get(), EVP_get_digestbyname(algorithm)) : 0);
}

Checksum& Checksum::Add(std::string_view bytes) {
  RequireOpenSsl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()));
  return *this;
}

Checksum& Checksum::AddFile(const fs::path& path) {
  const Fd file = OrThrow(OpenFile(path, O_RDONLY));
  for (int64_t offset = 0;; offset += kMiB) {
    const std::string block = OrThrow(ReadAt(file, offset, kMiB, path));
    if (block.empty()) return *this;
    Add(block);
  }
}

std::string Checksum::Finish() {
  unsigned char digest[EVP_MAX_MD_SIZE];
  unsigned int size = 0;
  RequireOpenSsl(EVP_DigestFinal(context_.get(), digest, &size));
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest), size});
}

}  // namespace muster
