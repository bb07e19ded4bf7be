// Tells the user of the processes that a job left behind, and that Muster ended.
#pragma once

#include <string>

#include "agent/supervisor/protocol.h"

namespace muster {

// For a journal that names some.
std::string WarningAboutIdle(const supervisor::Journal& journal);

}  // namespace muster
