#include "cli/local/private_run.h"
#include "cli/parser/flags.h"

namespace muster::cli {

Command FinishPrivateRunCommand() {
  const auto to = std::make_shared<std::string>();
  return {.name = kFinishCommand,
          .parameters = {JobWord(*to, Completion::kNothing)},
          .run = Bind(FinishPrivateRun, to)};
}

}  // namespace muster::cli
