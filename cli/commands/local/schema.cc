#include "cli/job_schema.h"
#include "cli/parser/flags.h"

namespace muster::cli {

Command SchemaCommand() {
  return {.name = "schema",
          .summary = "Print the job file's JSON Schema, for editors",
          .details =
              "Editors that use the YAML language server then check a job file whose first line is "
              "`# yaml-language-server: $schema=job.schema.json`.",
          .example = "muster schema > job.schema.json",
          .run = [](const ClusterConfig& /*cluster*/) { return Print(kJobSchema); },
          .uses_cluster = false};
}

}  // namespace muster::cli
