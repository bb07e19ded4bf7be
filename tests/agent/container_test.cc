#include "agent/environment/container/container.h"

#include <gmock/gmock.h>

#include "agent/environment/container/access.h"

namespace muster {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

std::string CommandFor(const std::string& kind, const std::string& vendor) {
  Container container = {
      .image = "pytorch/pytorch", .mounts = {{"/data/a,b/", true}}, .supervisor = "/bin/s"};
  for (const char* number : {"1", "2"}) {
    v1::Device& gpu = container.gpus.emplace_back();
    gpu.set_vendor(vendor);
    gpu.set_id(absl::StrCat("GPU-", number));
    gpu.set_pci_address(absl::StrCat("FFFF:0", number, ":00.0"));
  }
  return absl::StrJoin(ContainerCommand({FromName<RuntimeKind>(kind), kind}, container), " ");
}

TEST(ContainerCommand, NamesJustTheJobsGpus) {
  EXPECT_THAT(CommandFor("podman", "nvidia"),
              HasSubstr("--device nvidia.com/gpu=GPU-1 --device nvidia.com/gpu=GPU-2 "));
  EXPECT_THAT(CommandFor("docker", "nvidia"), HasSubstr(R"(--gpus "device=GPU-1,GPU-2" )"));
  EXPECT_THAT(CommandFor("docker", "amd"),
              HasSubstr("--device /dev/kfd --device /dev/dri/by-path/pci-ffff:01:00.0-render"));
  EXPECT_THAT(CommandFor("podman", "intel"), Not(HasSubstr("kfd")));
  EXPECT_THAT(CommandFor("apptainer", "amd"),
              EndsWith("--rocm docker://pytorch/pytorch /.muster-supervisor --inside"));
}

TEST(ContainerCommand, PassesOnTheJobsLimits) {
  const Container container = {.image = "alpine", .memory_bytes = 7000, .cpus = 2, .tasks = 99};
  EXPECT_THAT(absl::StrJoin(ContainerCommand({RuntimeKind::kDocker, "docker"}, container), " "),
              HasSubstr("--memory 7000 --memory-swap 7000 --cpus 2 --pids-limit 99 "));
  EXPECT_THAT(CommandFor("docker", "nvidia"), Not(HasSubstr("--memory")));
}

TEST(ContainerCommand, APathCannotAddOptionsToItsMount) {
  EXPECT_THAT(CommandFor("docker", "nvidia"),
              HasSubstr(R"(--mount type=bind,"source=/data/a,b","destination=/data/a,b",ro )"));
}

TEST(ContainerCommand, RunsAsTheJobsAccountWithOnlyItsGroups) {
  const Container container = {.image = "alpine",
                               .mounts = {{"/inside", false, "/outside"}},
                               .supervisor = "/bin/s",
                               .account = UnixIds{1001, 100, {44}}};
  for (const char* kind : {"podman", "docker"}) {
    const std::string command =
        absl::StrJoin(ContainerCommand({FromName<RuntimeKind>(kind), kind}, container), " ");
    EXPECT_THAT(command, HasSubstr("--user 1001:100 --cap-drop ALL --group-add 44 --mount"));
    EXPECT_THAT(command, HasSubstr("source=/outside,destination=/inside "));
  }
}

TEST(CheckIsInRegistry, RefusesWhatNamesTheNodesFiles) {
  for (const char* image : {"alpine", "docker://ghcr.io/a/b:1", "localhost:5000/dir:2"}) {
    EXPECT_TRUE(CheckIsInRegistry(image).ok()) << image;
  }
  for (const char* image : {"/a.sif", "dir:a", "docker://oci-archive:/a", "docker://--rootfs"}) {
    EXPECT_FALSE(CheckIsInRegistry(image).ok()) << image;
  }
}

}  // namespace
}  // namespace muster
