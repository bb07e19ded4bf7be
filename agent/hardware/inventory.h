// The files that describe a machine that is not this one. They state facts;
// the usual rules give the precisions.
#pragma once

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

// What an inventory file or a capture shows, and no more. INVALID_ARGUMENT if it is wrong.
absl::StatusOr<v1::Node> LoadDescription(const fs::path& path);

// The same as a node that an agent can offer. Its disk space is 0 unless the file gives it.
// Device locks are host-wide, so each simulated node needs an `id_prefix` of its own.
absl::StatusOr<v1::Node> LoadSimulatedNode(const fs::path& path, const std::string& id_prefix);

}  // namespace muster
