// Checksums of downloads and checkpoints, by OpenSSL.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace muster {

class Checksum {
 public:
  explicit Checksum(const char* algorithm);  // "SHA1" or "SHA256".

  Checksum& Add(std::string_view bytes);
  Checksum& AddFile(const std::filesystem::path& path);  // Throws std::system_error.
  std::string Finish();                                  // In hexadecimal. Call it once.

 private:
  std::shared_ptr<evp_md_ctx_st> context_;
};

}  // namespace muster
