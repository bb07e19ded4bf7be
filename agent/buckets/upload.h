// Writes a job's results to its bucket.
#pragma once

#include <functional>
#include <vector>

#include "agent/buckets/results.h"
#include "agent/buckets/session.h"
#include "common/files/transfer.h"
#include "common/jobs/bucket_url.h"

namespace muster::buckets {

// Fails unless the job's credentials may write under `folder`. It leaves nothing there.
absl::Status CheckCanWrite(Session& session, const BucketUrl& folder);

struct UploadRequest {
  std::string bucket;
  const std::vector<ResultObject>& objects;
  // Content is read from these where they still have it. The rest comes from the coordinator.
  const LocalFiles& at_hand;
  const Transfer& transfer;
  fs::path scratch;  // A folder for that, which is deleted.
  std::function<void(int64_t done_bytes, int64_t total_bytes)> on_progress;
};

// No object appears unless it matches its digest. DATA_LOSS if a file on this node does not.
absl::Status Upload(Session& session, const UploadRequest& request);

}  // namespace muster::buckets
