// `muster-coordinator restore`, which `muster restore --state-dir` becomes: it puts a backup where
// no coordinator is running.
#pragma once

namespace muster {

// The words are those after the program's name. Returns the exit code.
int RestoreMain(int argc, char** argv);

}  // namespace muster
