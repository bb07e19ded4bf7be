#include <malloc.h>

#include <cstdlib>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "cli/parser/command_line.h"

int main(int argc, char** argv) {
  // Or each of gRPC's threads keeps its own copy of a download's window.
  ::mallopt(M_ARENA_MAX, 1);
  absl::InitializeLog();
  // gRPC would log each failed connection, which the command's own error already reports.
  absl::SetStderrThreshold(std::getenv("GRPC_VERBOSITY") != nullptr ? absl::LogSeverity::kInfo
                                                                    : absl::LogSeverity::kFatal);
  return muster::cli::ExitCodeOf(muster::cli::Dispatch({argv + 1, argv + argc}));
}
