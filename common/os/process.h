// Starting child processes. Always through posix_spawn, since gRPC's threads make fork unsafe.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"

namespace muster {

using Environment = std::map<std::string, std::string>;

Environment CurrentEnvironment();

// The path of another of Muster's programs, which are installed side by side.
fs::path SiblingProgram(std::string_view name);

// The program that this name or path stands for. Relative entries of PATH are passed over.
std::optional<fs::path> FindProgram(const std::string& name, const Environment& environment);

struct SpawnOptions {
  std::vector<std::string> command;  // Starts with the program's path.
  Environment environment;
  // Entry i becomes the child's descriptor i; -1 stands for /dev/null.
  std::vector<int> descriptors;
};

// The child leads a new session, so a terminal's signals miss it, and has default signal handling.
absl::StatusOr<pid_t> Spawn(const SpawnOptions& options);

// Waits for a child. Returns its exit code, or 128 plus the signal that killed it.
int Reap(pid_t child);

struct Pipe {
  Fd read_end;
  Fd write_end;
};
absl::StatusOr<Pipe> MakePipe();

}  // namespace muster
