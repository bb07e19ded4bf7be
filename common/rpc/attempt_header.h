#pragma once

namespace muster {

// In calls of FindMissingBlobs and UploadBlobs, an agent gives the id of the attempt whose files it
// sends, so that they count for the job's owner.
inline constexpr char kAttemptHeader[] = "muster-attempt";

}  // namespace muster
