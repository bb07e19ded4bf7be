// Finds the objects that an input's URL means, and the path of each.
#pragma once

#include <string>
#include <vector>

#include "agent/buckets/session.h"
#include "common/jobs/bucket_url.h"

namespace muster::buckets {

struct Listed {
  bool is_folder() const { return key.ends_with('/'); }
  BucketObject ToObject() const;

  std::string key;
  std::string path;  // In the workdir.
  std::string etag;
  int64_t size = 0;
  std::string digest;  // Empty until the node is known to have the content.
};

// In order of path. All paths are safe, and none lies under another, so a folder is listed only if
// it is empty. A BucketError if there is no file, or if the keys cannot all be files.
absl::StatusOr<std::vector<Listed>> ListInput(Session& session, const BucketUrl& url,
                                              const std::string& path);

// The path of a key under the input at `path`, which may not be a safe one.
std::string PathOfKey(const BucketUrl& url, const std::string& path, std::string_view key);

}  // namespace muster::buckets
