#pragma once

#include <functional>
#include <span>
#include <string>

#include "agent/buckets/listing.h"
#include "agent/storage/file_cache.h"

namespace muster::buckets {

// Remembers, for one user and one URL, which content of the node's cache each object had. It stays
// the agent's, and only one attempt has it open. Nothing is flushed, since losing a page only costs
// a download.
class Index {
 public:
  using Page = store::v1::BucketIndexPage;

  // `name` tells it from all others. `wait` is called while another attempt has it.
  static absl::StatusOr<Index> Open(FileCache& cache, std::string_view name,
                                    const std::function<absl::Status()>& wait);
  // Deletes those that have not been used since this time.
  static void Trim(FileCache& cache, absl::Time unused_since);

  // Passes on each page, oldest first, and drops a torn end.
  void Read(const std::function<void(const Page&)>& take);
  // Both are best effort.
  void Append(const Page& page);
  void Clear();

 private:
  explicit Index(Fd file) : file_(std::move(file)) {}

  Fd file_;
};

}  // namespace muster::buckets
