#include "cli/parser/flags.h"

namespace muster::cli {

Command SimulateCommand() {
  static std::string unused;
  return {.name = "simulate",
          .summary = "Replay a trace of jobs on a described fleet",
          .details = "`muster simulate --help` lists its other flags.",
          .example = "muster simulate --cluster fleet.yaml --trace jobs.csv",
          .parameters = {PathValue("--cluster", "FILE", unused, "The fleet"),
                         PathValue("--trace", "FILE", unused, "The jobs")},
          .uses_cluster = false,
          .program = "muster-simulate"};
}

}  // namespace muster::cli
