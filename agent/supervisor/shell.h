// Chooses what runs a job's script, and has bash follow shell_rules.bash. Standard library only.
#pragma once

#include <string>
#include <vector>

#include "agent/supervisor/protocol.h"

namespace muster::supervisor {

// Puts the rules, and a script that has a shebang, beside the journal. Once, before the ranks.
void WriteShellFiles(const Plan& plan);

// In a rank that has its folder and variables: adds those of the rules, and returns what to run.
std::vector<std::string> PrepareCommand(const Plan& plan);

// Whether a script only runs Python once, as `python train.py --to "$HOME"` does.
bool IsOnePythonCommand(std::string_view script);

}  // namespace muster::supervisor
