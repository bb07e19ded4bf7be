// Starting child processes. Never through fork(3), whose handlers can deadlock with gRPC's threads.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/os/files.h"
#include "common/os/unix_ids.h"

namespace muster {

using Environment = std::map<std::string, std::string>;

Environment CurrentEnvironment();

// As NAME=VALUE.
std::vector<std::string> Flattened(const Environment& environment);

// The path of another of Muster's programs, which are installed side by side.
fs::path SiblingProgram(std::string_view name);

// The program that this name or path stands for. Relative entries of PATH are passed over.
std::optional<fs::path> FindProgram(const std::string& name, const Environment& environment);

struct SpawnOptions {
  std::vector<std::string> command;  // Starts with the program's path.
  Environment environment;
  // Entry i becomes the child's descriptor i; -1 stands for /dev/null.
  std::vector<int> descriptors;
  // For root: the child takes these for good, and starts in `/`. It exits with 126 if it cannot
  // take them or run the program.
  std::optional<UnixIds> ids;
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
