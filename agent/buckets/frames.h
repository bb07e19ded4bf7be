// How messages travel between an agent and muster-s3: two sizes, a message, and raw bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "muster/store/v1/buckets.pb.h"

namespace muster::buckets {

using store::v1::BucketObject;
using store::v1::BucketReply;
using store::v1::BucketRequest;

// Of either part. The agent takes muster-s3 for a program of the job's, and checks what it says.
inline constexpr uint32_t kMaxFrameBytes = 32 << 20;

struct FrameSizes {
  uint32_t message = 0;
  uint32_t data = 0;
};

// All of a frame but its data.
inline std::string FrameStart(const google::protobuf::MessageLite& message, size_t data_bytes) {
  const FrameSizes sizes = {static_cast<uint32_t>(message.ByteSizeLong()),
                            static_cast<uint32_t>(data_bytes)};
  std::string start(sizeof sizes, '\0');
  std::memcpy(start.data(), &sizes, sizeof sizes);
  message.AppendToString(&start);
  return start;
}

}  // namespace muster::buckets
