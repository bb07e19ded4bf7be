#include "cli/parser/flags.h"

namespace muster::cli {

#define SECTION(title)
#define COMMAND(name) Command name##Command();
#include "cli/commands/all.inc"
#undef SECTION
#undef COMMAND

namespace {

void AddConfigFlag(Command& command) {
  if (!command.uses_cluster) return;
  command.parameters.push_back(
      PathValue("--config", "FILE", GivenConfig().file,
                "The cluster (default: $MUSTER_CONFIG, or ~/.config/muster/config.yaml)"));
  command.parameters.back().scope = Parameter::Scope::kCommon;
  std::ranges::for_each(command.subcommands, AddConfigFlag);
}

Command MakeRoot() {
  Command root = {.name = "muster",
                  .summary = "Runs training jobs where their precision is native",
                  .example = "muster run --gpus 2 -- python train.py"};
  std::string section;
#define SECTION(title) section = title;
#define COMMAND(name) root.subcommands.emplace_back(name##Command()).section = section;
#include "cli/commands/all.inc"
#undef SECTION
#undef COMMAND
  AddConfigFlag(root);
  return root;
}

}  // namespace

const Command& RootCommand() {
  static const Command root = MakeRoot();
  return root;
}

ClusterConfig& GivenConfig() {
  static ClusterConfig config;
  return config;
}

}  // namespace muster::cli
