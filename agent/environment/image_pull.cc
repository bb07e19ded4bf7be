#include "agent/environment/image_pull.h"

#include <poll.h>

#include <algorithm>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/os/acting.h"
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
                                      const std::function<absl::Status(int fd)>& wait) {
  absl::ConsumePrefix(&image, "docker://");
  const ActAsSelf agent;
  ASSIGN_OR_RETURN(Pipe answer, MakePipe());
  ASSIGN_OR_RETURN(
      const pid_t child,
      Spawn({.command = {"/bin/sh", "-c", kPull, "sh", runtime.program, std::string(image)},
             .environment = runtime.environment,
             .descriptors = {-1, answer.write_end.get(), -1}}));
  answer.write_end.Close();
  absl::Status waited;
  pollfd request = {.fd = answer.read_end.get(), .events = POLLIN};
  while (waited.ok() && ::poll(&request, 1, 0) <= 0) waited = wait(request.fd);
  if (!waited.ok()) ::kill(-child, SIGKILL);
  Reap(child);
  RETURN_IF_ERROR(waited);
  char buffer[256];
  const ssize_t size = ::read(request.fd, buffer, sizeof buffer);
  std::string_view line(buffer, std::max<ssize_t>(size, 0));
  const bool is_stale = absl::ConsumePrefix(&line, "stale ");
  return PulledImage{std::string(absl::StripAsciiWhitespace(line)), is_stale};
}

}  // namespace muster
