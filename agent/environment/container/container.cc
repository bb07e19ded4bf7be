#include "agent/environment/container/container.h"

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "agent/supervisor/protocol.h"
#include "common/precision/precision.h"
#include "common/text/printable.h"

namespace muster {
namespace {

using Words = std::vector<std::string>;

constexpr char kSupervisorInside[] = "/.muster-supervisor";

void Append(Words& words, const Words& more) {
  words.insert(words.end(), more.begin(), more.end());
}

RuntimeKind RuntimeKindOf(const fs::path& program) {
  for (const std::string_view name : kApiWords<RuntimeKind>) {
    if (program.filename().native().starts_with(name)) return FromName<RuntimeKind>(name);
  }
  return program.filename() == "singularity" ? RuntimeKind::kApptainer : RuntimeKind::kNone;
}

// Docker's client is often installed where its daemon is absent, or closed to this user.
bool CanReachDocker(const Environment& environment) {
  return environment.contains("DOCKER_HOST") || ::access("/var/run/docker.sock", W_OK) == 0;
}

// All three runtimes read a mount, and Docker its GPUs, as a row of CSV.
std::string CsvField(const std::string& text) {
  if (text.find_first_of(",\"\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

Words MountFlag(const fs::path& outside, const fs::path& inside, bool is_read_only) {
  return {"--mount",
          absl::StrCat("type=bind,", CsvField("source=" + outside.native()), ",",
                       CsvField("destination=" + inside.native()), is_read_only ? ",ro" : "")};
}

// By its PCI address, since the numbers of render nodes follow no vendor's order.
std::string RenderNode(const v1::Device& gpu) {
  const fs::path link =
      absl::StrCat("/dev/dri/by-path/pci-", absl::AsciiStrToLower(gpu.pci_address()), "-render");
  std::error_code error;
  const fs::path node = fs::canonical(link, error);
  return error ? link : node;
}

Words GpuFlags(RuntimeKind kind, const std::vector<v1::Device>& gpus) {
  if (gpus.empty()) return {};
  const std::optional<Vendor> vendor = ParseVendor(gpus.front().vendor());
  if (kind == RuntimeKind::kApptainer) {
    return vendor == Vendor::kNvidia ? Words{"--nv"}
           : vendor == Vendor::kAmd  ? Words{"--rocm"}
                                     : Words();
  }
  Words flags;
  if (vendor == Vendor::kNvidia && kind == RuntimeKind::kDocker) {
    for (const v1::Device& gpu : gpus) flags.push_back(gpu.id());
    return {"--gpus", CsvField("device=" + absl::StrJoin(flags, ","))};
  }
  if (vendor == Vendor::kAmd) Append(flags, {"--device", "/dev/kfd"});
  for (const v1::Device& gpu : gpus) {
    Append(flags, {"--device",
                   vendor == Vendor::kNvidia ? "nvidia.com/gpu=" + gpu.id() : RenderNode(gpu)});
  }
  return flags;
}

// NCCL locks memory. Podman's own defaults may be above what this account is allowed.
Words LimitFlags(RuntimeKind kind) {
  if (kind == RuntimeKind::kDocker) return {"--ulimit", "memlock=-1"};
  Words flags;
  for (const auto& [name, resource] :
       {std::pair("memlock", RLIMIT_MEMLOCK), {"nofile", RLIMIT_NOFILE}, {"nproc", RLIMIT_NPROC}}) {
    rlimit limit = {};
    ::getrlimit(resource, &limit);
    // Podman first lowers its own limit to this, and may then be unable to raise it.
    if (rlim_t pids = 0;
        resource == RLIMIT_NPROC && std::ifstream("/proc/sys/kernel/pid_max") >> pids) {
      limit.rlim_max = std::min(limit.rlim_max, pids);
    }
    Append(flags, {"--ulimit", absl::StrCat(name, "=", static_cast<int64_t>(limit.rlim_max))});
  }
  return flags;
}

// Rootless podman refuses to start with a limit whose controller systemd has not handed to it.
Words CgroupFlags(RuntimeKind kind, const Container& container) {
  if (kind == RuntimeKind::kPodman && ::getuid() != 0) return {};
  Words flags;
  for (const auto& [flag, limit] : {std::pair("--memory", container.memory_bytes),
                                    {"--memory-swap", container.memory_bytes},
                                    {"--cpus", container.cpus},
                                    {"--pids-limit", container.tasks}}) {
    if (limit > 0) Append(flags, {flag, absl::StrCat(limit)});
  }
  return flags;
}

// The account and its groups, which open the GPUs and the attempt's files.
Words UserFlags(RuntimeKind kind, const std::optional<UnixIds>& account) {
  if (account) {
    Words flags = {"--user", absl::StrCat(account->uid, ":", account->gid), "--cap-drop", "ALL"};
    for (const gid_t group : account->groups) Append(flags, {"--group-add", absl::StrCat(group)});
    return flags;
  }
  // Rootless podman maps the container's root to that account.
  if (kind == RuntimeKind::kPodman)
    return {"--user", "0:0", "--group-add", ::geteuid() == 0 ? "0" : "keep-groups"};
  Words flags = {"--user", absl::StrCat(::geteuid(), ":", ::getegid())};
  std::vector<gid_t> groups(std::max(::getgroups(0, nullptr), 0));
  groups.resize(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  for (const gid_t group : groups) Append(flags, {"--group-add", absl::StrCat(group)});
  return flags;
}

}  // namespace

absl::StatusOr<ContainerRuntime> FindContainerRuntime(const std::string& wanted,
                                                      Environment environment) {
  if (wanted == "none") return ContainerRuntime();
  std::erase_if(environment, [](const auto& entry) { return entry.first.starts_with("MUSTER_"); });
  for (const std::string& name :
       wanted.empty() ? Words{"podman", "docker", "apptainer"} : Words{wanted}) {
    const std::optional<fs::path> program = FindProgram(name, environment);
    if (!program || RuntimeKindOf(*program) == RuntimeKind::kNone) continue;
    if (wanted.empty() && name == "docker" && !CanReachDocker(environment)) continue;
    return ContainerRuntime{RuntimeKindOf(*program), *program, {}, std::move(environment)};
  }
  if (wanted.empty()) return ContainerRuntime();
  return absl::InvalidArgumentError(absl::StrCat(
      "--container-runtime must be podman, docker or apptainer, installed here, or `none`, not ",
      Quoted(wanted)));
}

Words ContainerCommand(const ContainerRuntime& runtime, const Container& container) {
  Words command = {runtime.program};
  const bool is_apptainer = runtime.kind == RuntimeKind::kApptainer;
  if (is_apptainer) {
    // Its /tmp is under `scratch`. InfiniBand and shared memory are in the host's /dev.
    Append(command, {"--silent", "exec", "--cleanenv", "--no-privs", "--contain", "--no-mount",
                     "home,cwd,hostfs", "--workdir", container.scratch, "--bind", "/dev"});
  } else {
    // NCCL and data loaders need the host's network and shared memory.
    Append(command, {"run", "--rm", "--interactive", "--network", "host", "--ipc", "host",
                     "--log-driver", "none", "--security-opt", "no-new-privileges",
                     "--security-opt", "label=disable", "--entrypoint", kSupervisorInside});
    Append(command, LimitFlags(runtime.kind));
    Append(command, CgroupFlags(runtime.kind, container));
    Append(command, UserFlags(runtime.kind, container.account));
  }
  Append(command, MountFlag(container.supervisor, kSupervisorInside, /*is_read_only=*/true));
  std::set<fs::path> mounted;
  for (const Container::Mount& mount : container.mounts) {
    const fs::path path = (mount.path / "").lexically_normal().parent_path();
    if (!mounted.insert(path).second) continue;
    Append(command,
           MountFlag(mount.source.empty() ? path : mount.source, path, mount.is_read_only));
  }
  Append(command, GpuFlags(runtime.kind, container.gpus));
  Append(command, runtime.extra_arguments);
  const std::string& image = container.image;
  if (is_apptainer) {
    const bool has_source = image.starts_with('/') || absl::StrContains(image, "://");
    Append(command, {has_source ? image : "docker://" + image, kSupervisorInside});
  } else {
    command.push_back(image.starts_with("docker://") ? image.substr(9) : image);
  }
  command.emplace_back(supervisor::kInsideFlag);
  return command;
}

}  // namespace muster
