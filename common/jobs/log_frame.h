// The format of a node's log of one attempt: a sequence of frames, each a header and then what one
// rank wrote. The supervisor writes it, and the coordinator stores the same bytes.
#pragma once

#include <bit>
#include <cstdint>

namespace muster {

inline constexpr uint32_t kLogFrameMagic =
    0x31474C4D;  // "MLG1": the digit is the format's version.
inline constexpr uint32_t kMaxLogFrameBytes = 64 * 1024;

struct LogFrameHeader {
  uint32_t magic = kLogFrameMagic;
  uint32_t rank = 0;
  uint32_t size = 0;  // Of the output that follows.
  uint32_t reserved = 0;
  int64_t unix_micros = 0;

  bool IsValid() const { return magic == kLogFrameMagic && size <= kMaxLogFrameBytes; }
};

static_assert(sizeof(LogFrameHeader) == 24 && std::endian::native == std::endian::little);

}  // namespace muster
