// Who may submit to which queue.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "coordinator/scheduler/sharing/policy.h"

namespace muster::scheduler {

// In the order of the file. With none configured, that is `default` alone.
std::vector<std::string> QueuesOpenTo(const Policy& policy, std::string_view user, bool is_admin);

// Where the user's jobs go if they name no queue. Empty if the user may use none.
std::string DefaultQueueOf(const Policy& policy, std::string_view user, bool is_admin);

}  // namespace muster::scheduler
