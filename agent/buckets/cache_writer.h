#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/storage/blob_cache.h"

namespace muster::buckets {

// Puts content into the node's cache as it arrives. It computes each digest itself, so that no job
// can claim or spoil what another has stored there. For one thread.
class CacheWriter {
 public:
  // Both must outlive this object.
  CacheWriter(BlobCache& cache, BlobCache::Hold& hold) : cache_(cache), hold_(hold) {}
  CacheWriter(const CacheWriter&) = delete;
  CacheWriter& operator=(const CacheWriter&) = delete;
  // Deletes what has not arrived whole.
  ~CacheWriter();

  // Takes the next bytes of a blob of `size`, which `id` tells from the others that are under way.
  // Returns its digest after the last of them, and else nothing.
  absl::StatusOr<std::string> Append(int id, int64_t size, std::string_view data);
  // Small blobs are in the cache only after this.
  absl::Status Flush();

 private:
  BlobCache& cache_;
  BlobCache::Hold& hold_;
  std::map<int, PartialFile> open_;
  std::vector<SmallBlob> small_;
  int64_t small_bytes_ = 0;
};

}  // namespace muster::buckets
