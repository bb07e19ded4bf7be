#include "agent/environment/container/access.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "agent/environment/accounts/access.h"
#include "common/os/impersonation.h"
#include "common/os/run_program.h"
#include "common/status/macros.h"
#include "common/text/printable.h"

namespace muster {
namespace {

constexpr std::string_view kLocalTransports[] = {"/",    "atomic:",         "containers-storage:",
                                                 "dir:", "docker-archive:", "docker-daemon:",
                                                 "oci:", "oci-archive:",    "ostree:",
                                                 "sif:", "tarball:"};

constexpr char kPull[] = R"sh(
case $("$1" image inspect --format '{{.RepoDigests}}' "$2") in
  '[]' | '[localhost/'*) ;;
  *) "$1" pull --quiet "$2" >/dev/null || stale='stale ' ;;
esac
id=$("$1" image inspect --format '{{.Id}}' "$2") && echo "$stale$id"
)sh";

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

bool HasMovingTag(std::string_view image) {
  const std::string_view name = image.substr(image.rfind('/') + 1);
  const size_t colon = name.find(':');
  return colon == std::string_view::npos ||
         std::ranges::none_of(name.substr(colon), absl::ascii_isdigit);
}

absl::StatusOr<PulledImage> PullImage(const ContainerRuntime& runtime, std::string_view image,
                                      const std::function<absl::Status()>& check) {
  absl::ConsumePrefix(&image, "docker://");
  const RevertToSelf agent;
  ASSIGN_OR_RETURN(
      const ProgramResult result,
      RunProgram({.command = {"/bin/sh", "-c", kPull, "sh", runtime.program, std::string(image)},
                  .environment = runtime.environment,
                  .keeps_tail = true,
                  .check = check}));
  std::string_view line = result.output;
  const bool is_stale = absl::ConsumePrefix(&line, "stale ");
  return PulledImage{std::string(absl::StripAsciiWhitespace(line)), is_stale};
}

}  // namespace muster
