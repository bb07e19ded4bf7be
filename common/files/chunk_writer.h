#pragma once

#include <functional>

#include "common/text/units.h"
#include "muster/v1/files.pb.h"

namespace muster {

inline constexpr int64_t kBlobChunkBytes = 256 * kKiB;
// From this size on, a file is hashed, uploaded and fetched by its nodes all at once.
inline constexpr int64_t kLeastOverlappedBytes = 32 * kMiB;

// Sends the pieces of blobs, and gathers small ones into one message where the receiver takes that.
template <typename Message>
class ChunkWriter {
 public:
  // `stream` must outlive this object.
  template <typename Stream>
  ChunkWriter(Stream& stream, bool takes_more_chunks)
      : write_([&stream](const Message& message) { return stream.Write(message); }),
        takes_more_chunks_(takes_more_chunks) {}

  // To be filled in, and then added. Its buffers are those of an earlier piece.
  v1::BlobChunk& Next() {
    v1::BlobChunk& chunk = chunks_++ == 0 ? *message_.mutable_chunk() : *message_.add_more_chunks();
    chunk.clear_offset();
    chunk.clear_size_bytes();
    return chunk;
  }

  // These two return false once the stream is broken.
  bool Add(const v1::BlobChunk& chunk) {
    bytes_ += std::ssize(chunk.data());
    return (takes_more_chunks_ && bytes_ < kBlobChunkBytes && chunks_ < kMostChunks) || Flush();
  }
  bool Flush() {
    const bool is_written = chunks_ == 0 || write_(message_);
    // Not kept for reuse, since any of them may have held a large piece.
    if (chunks_ > 1)
      google::protobuf::RepeatedPtrField<v1::BlobChunk>().Swap(message_.mutable_more_chunks());
    chunks_ = 0;
    bytes_ = 0;
    return is_written;
  }

 private:
  static constexpr int kMostChunks = 500;

  const std::function<bool(const Message&)> write_;
  const bool takes_more_chunks_;
  Message message_;
  int chunks_ = 0;
  int64_t bytes_ = 0;
};

}  // namespace muster
