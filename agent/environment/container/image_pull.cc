#include "agent/environment/container/image_pull.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/os/impersonation.h"
#include "common/os/run_program.h"
#include "common/status/macros.h"

namespace muster {
namespace {

constexpr char kPull[] = R"sh(
case $("$1" image inspect --format '{{.RepoDigests}}' "$2") in
  '[]' | '[localhost/'*) ;;
  *) "$1" pull --quiet "$2" >/dev/null || stale='stale ' ;;
esac
id=$("$1" image inspect --format '{{.Id}}' "$2") && echo "$stale$id"
)sh";

}  // namespace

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
