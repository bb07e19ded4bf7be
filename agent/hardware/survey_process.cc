#include "agent/hardware/survey_process.h"

#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "absl/strings/str_cat.h"
#include "common/devices/problems.h"
#include "common/status/macros.h"
#include "common/text/printable.h"
#include "common/text/units.h"

namespace muster {
namespace {

constexpr uint32_t kMaxSurveyBytes = 64 * kMiB;

bool ReadExactly(const Fd& input, char* data, size_t size) {
  for (ssize_t got = 0; size > 0; data += got, size -= got) {
    got = TEMP_FAILURE_RETRY(::read(input.get(), data, size));
    if (got <= 0) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<SurveyProcess> SurveyProcess::Watch(absl::Duration interval) {
  return Start("watch", absl::StrCat(absl::ToInt64Milliseconds(interval)));
}

absl::StatusOr<v1::Node> SurveyProcess::ReadCapture(const fs::path& path) {
  ASSIGN_OR_RETURN(SurveyProcess process, Start("capture", path));
  const std::optional<Survey> survey = process.Next();
  if (!survey) return absl::InternalError("muster-survey failed on " + Printable(path.native()));
  RETURN_IF_ERROR(
      absl::Status(static_cast<absl::StatusCode>(survey->error_code()), survey->error()));
  return survey->node();
}

absl::StatusOr<SurveyProcess> SurveyProcess::Start(const std::string& mode,
                                                   const std::string& argument) {
  ASSIGN_OR_RETURN(Pipe requests, MakePipe());
  ASSIGN_OR_RETURN(Pipe surveys, MakePipe());
  ::fcntl(requests.write_end.get(), F_SETFL, O_NONBLOCK);
  SurveyProcess process;
  // A capture may be /dev/stdin.
  const int input = mode == "watch" ? requests.read_end.get() : STDIN_FILENO;
  ASSIGN_OR_RETURN(process.child_, Spawn({{SiblingProgram("muster-survey"), mode, argument},
                                          CurrentEnvironment(),
                                          {input, surveys.write_end.get(), STDERR_FILENO}}));
  process.requests_ = std::move(requests.write_end);
  process.surveys_ = std::move(surveys.read_end);
  return process;
}

SurveyProcess::SurveyProcess(SurveyProcess&& other) noexcept
    : child_(std::exchange(other.child_, 0)),
      requests_(std::move(other.requests_)),
      surveys_(std::move(other.surveys_)),
      request_count_(other.request_count_) {}

SurveyProcess::~SurveyProcess() {
  if (child_ == 0) return;
  ::kill(child_, SIGKILL);
  std::thread(Reap, child_).detach();  // One that is stuck in a driver may never die.
}

std::optional<Survey> SurveyProcess::Next() {
  uint32_t size = 0;
  if (!ReadExactly(surveys_, reinterpret_cast<char*>(&size), sizeof size) ||
      size > kMaxSurveyBytes) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  Survey survey;
  if (!ReadExactly(surveys_, bytes.data(), size) || !survey.ParseFromString(bytes))
    return std::nullopt;
  return survey;
}

int64_t SurveyProcess::Request() {
  if (::write(requests_.get(), "?", 1) == 1) ++request_count_;
  return request_count_;
}

void AddHungDriverProblem(v1::Node& node) {
  AddProblem(node, "a GPU driver does not answer", "see `dmesg`; if it stays so, reboot")
      .set_stops_node(true);
}

}  // namespace muster
