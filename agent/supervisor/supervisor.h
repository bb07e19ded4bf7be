// Runs one attempt's ranks, and records their output and their ends.
#pragma once

#include <optional>
#include <string>

#include "agent/supervisor/folder_watch.h"
#include "agent/supervisor/protocol.h"
#include "agent/supervisor/standby/standbys.h"

namespace muster::supervisor {

// A job with an image has one supervisor outside its container, and one inside.
enum class Place { kHost, kOutside, kInside };

// Returns whether this process stays for the job's next attempt. In a container, the supervisor
// outside watches the folder.
bool Supervise(Plan plan, Place place, Standbys& standbys,
               std::optional<FolderWatch> folder = std::nullopt);

// Empty if it cannot be read.
std::string ReadWhole(int fd);

}  // namespace muster::supervisor
