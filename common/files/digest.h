// SHA-256 digests, which name content and stand in for stored tokens.
#pragma once

#include <array>
#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace muster {

class Hasher {
 public:
  Hasher();

  void Update(std::string_view data);
  // 64 lower-case hexadecimal digits. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

std::string DigestOf(std::string_view data);
bool IsDigest(std::string_view text);

// A digest in half the room and with no allocation, for tables of millions.
using RawDigest = std::array<char, 32>;
// `digest` must satisfy IsDigest.
RawDigest ToRaw(std::string_view digest);
std::string ToHex(const RawDigest& digest);

// Unguessable, as `2 * bytes` hexadecimal digits.
std::string RandomHex(int bytes);

}  // namespace muster
