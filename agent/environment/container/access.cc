#include "agent/environment/container/access.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/environment/accounts/access.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr std::string_view kLocalTransports[] = {"/",    "atomic:",         "containers-storage:",
                                                 "dir:", "docker-archive:", "docker-daemon:",
                                                 "oci:", "oci-archive:",    "ostree:",
                                                 "sif:", "tarball:"};

}  // namespace

absl::Status CheckIsInRegistry(const std::string& image) {
  const std::string_view name = absl::StripPrefix(image, "docker://");
  const auto is_used = [&](std::string_view transport) { return name.starts_with(transport); };
  // Without its prefix, the name could also be taken for a flag.
  if (!name.starts_with('-') && std::ranges::none_of(kLocalTransports, is_used)) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the node's container runtime runs as root, so `image` must name one in a "
                   "registry, not ",
                   Quoted(image)));
}

absl::StatusOr<std::vector<Container::Mount>> PinMounts(const std::vector<Container::Mount>& mounts,
                                                        const Accounts& accounts) {
  std::vector<Container::Mount> pinned;
  for (const Container::Mount& mount : mounts) {
    std::error_code error;
    const fs::path real = fs::canonical(mount.path, error);
    if (error) return FileError("mount", mount.path, error);
    const fs::path stable = StablePrefixOf(real);
    // What /proc shows depends on who looks, and nothing can be mounted over the top.
    const bool is_ruled_out = real.native().starts_with("/proc/") || stable == "/";
    if (stable == real && !is_ruled_out) {
      pinned.push_back({mount.path, mount.is_read_only, accounts.Outside(real)});
    } else if (!is_ruled_out && real == (mount.path / "").lexically_normal().parent_path()) {
      pinned.push_back({stable, /*is_read_only=*/false, accounts.Outside(stable)});
    } else {
      return absl::FailedPreconditionError(absl::StrCat(
          "the node's container runtime runs as root, and cannot safely mount ",
          Printable(mount.path.native()), ", which the job's account could redirect; name ",
          is_ruled_out ? "another folder" : Printable(real.native()), " instead"));
    }
  }
  return pinned;
}

}  // namespace muster
