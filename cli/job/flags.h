// The flags that describe a job.
#pragma once

#include <string>
#include <vector>

#include "cli/parser/flags.h"

namespace muster::cli {

struct JobArguments {
  std::string file;
  std::vector<std::string> command;  // The words after `--`.
  std::vector<v1::Override> overrides;
  std::string workdir;
  bool wait_for_hardware = false;
  std::string request_id;
};

// `own`, followed by the flags that set a job's fields.
std::vector<Parameter> FieldFlags(JobArguments& job, std::vector<Parameter> own);
// The same, with a job file and a workdir.
std::vector<Parameter> NewJobFlags(JobArguments& job, std::vector<Parameter> own);
Parameter RequestIdFlag(JobArguments& job);

}  // namespace muster::cli
