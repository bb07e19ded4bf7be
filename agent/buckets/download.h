// Brings an input from a bucket into the node's cache.
#pragma once

#include <functional>
#include <string>

#include "agent/buckets/session.h"
#include "agent/storage/file_cache.h"

namespace muster::buckets {

struct DownloadRequest {
  const v1::Input& input;
  std::string owner;  // Only this user's jobs find what it has downloaded.
  FileCache& cache;
  BlobCache::Hold& hold;  // Gets all of the input's content.
  const Transfer& transfer;
  // Told what takes the time: "downloading s3://b/data: 1 GiB of 3 GiB".
  std::function<void(std::string_view)> announce;
  // Called while another attempt downloads the same. A failure ends the wait.
  std::function<absl::Status()> wait;
};

// Downloads the objects that the cache lacks or that have changed, and returns the digest of the
// input's tree, which is in the cache too. Any other object must be one that the job's credentials
// have been seen to read.
absl::StatusOr<std::string> Download(Session& session, const DownloadRequest& request);

}  // namespace muster::buckets
