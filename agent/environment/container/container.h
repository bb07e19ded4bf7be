// Runs an attempt's supervisor in a container, through podman, docker or apptainer.
#pragma once

#include "common/jobs/states.h"
#include "common/os/process.h"
#include "common/os/unix_ids.h"
#include "muster/v1/nodes.pb.h"

namespace muster {

enum class RuntimeKind { kNone, kPodman, kDocker, kApptainer };
template <>
inline constexpr auto kApiWords<RuntimeKind> =
    std::to_array<std::string_view>({"podman", "docker", "apptainer"});

struct ContainerRuntime {
  RuntimeKind kind = RuntimeKind::kNone;
  fs::path program;
  std::vector<std::string> extra_arguments;  // The operator's, for every container.
  Environment environment;                   // For the runtime, not the container.

  // Whether a container sees only the GPUs that it is given, which then count from 0.
  bool hides_other_gpus() const { return kind != RuntimeKind::kApptainer; }
  // For a job of another account: whether it needs the agent's rights, or can run as that account.
  bool runs_as_agent() const { return kind != RuntimeKind::kApptainer; }
};

// `wanted` is a kind, a program's path, "none", or empty for the first that is usable here.
// INVALID_ARGUMENT if one that was named is missing.
absl::StatusOr<ContainerRuntime> FindContainerRuntime(const std::string& wanted,
                                                      Environment environment);

struct Container {
  struct Mount {
    fs::path path;
    bool is_read_only = false;
    fs::path source;  // Empty if it has the same path outside.
  };

  std::string image;
  std::vector<Mount> mounts;
  std::vector<v1::Device> gpus;
  fs::path supervisor;
  fs::path scratch;
  std::optional<UnixIds> account;  // Nothing for the agent's own.
  // For all that runs in it; 0 for no limit.
  int64_t memory_bytes = 0;
  int64_t cpus = 0;
  int64_t tasks = 0;
};

// It holds no variable of the job, since those reach the container on its standard input.
std::vector<std::string> ContainerCommand(const ContainerRuntime& runtime,
                                          const Container& container);

}  // namespace muster
