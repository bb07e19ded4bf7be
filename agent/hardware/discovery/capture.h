// Reads what tools printed about another machine's hardware. See docs/reference/hardware.md.
#pragma once

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// The hardware that the file or folder shows, and nothing else. The format is told by content, and
// a pipe is read once. Every device has an id that is unique in the capture. A card in MIG mode is
// listed as its slices, where the capture shows them.
//   NOT_FOUND         The content looks like none of the formats; the message lists them.
//   INVALID_ARGUMENT  It cannot be read, or is empty, malformed, cut off or past a limit.
absl::StatusOr<v1::Node> ReadCapture(const fs::path& path);

}  // namespace muster
