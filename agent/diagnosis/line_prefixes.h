// Takes off what launchers and loggers put in front of each line, such as "[default0]:" or a time.
#pragma once

#include "agent/diagnosis/output_tail.h"

namespace muster {

// Sets each line's `source`, and its `rank` where the prefix gives one. Torch's own "[rank3]:"
// stays, since it also says that an exception was not caught. `first_rank` is this node's.
OutputLines WithoutLaunchersPrefixes(OutputLines lines, int first_rank);

}  // namespace muster
