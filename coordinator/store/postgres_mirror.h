// A StateMirror in PostgreSQL and a bucket. Each full mebibyte of a file is an object, and the rest
// is in the database. So a small append costs one commit, and goes on while the bucket is away.
#pragma once

#include "coordinator/blobs/s3/bucket.h"
#include "coordinator/store/sql.h"
#include "coordinator/store/state_mirror.h"

namespace muster {

struct MirrorOptions {
  fs::path root;  // The state folder.
  std::string store_url;
  std::shared_ptr<Bucket> bucket;
  int64_t term = 0;  // It changes nothing once the lease has another.
};

absl::StatusOr<std::unique_ptr<StateMirror>> OpenPostgresMirror(MirrorOptions options);

// A small file that was saved whole, by its path within the folder; empty if there is none.
absl::StatusOr<std::string> ReadMirrored(sql::Database& database, std::string_view name);

}  // namespace muster
