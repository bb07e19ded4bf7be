#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/os/process.h"
#include "muster/store/v1/agent_state.pb.h"

namespace muster {

using store::v1::Survey;

inline constexpr absl::Duration kDefaultSurveyInterval = absl::Seconds(2);
// A survey that is this many intervals late means that a driver hangs.
inline constexpr int kIntervalsUntilHung = 5;

// A running muster-survey. It sends surveys, each after its size in four bytes, and makes one at
// once for any byte that it is sent. It ends with the thread that started it.
class SurveyProcess {
 public:
  static absl::StatusOr<SurveyProcess> Watch(absl::Duration interval);
  // NOT_FOUND if the content is of no known format.
  static absl::StatusOr<v1::Node> ReadCapture(const fs::path& path);

  SurveyProcess(SurveyProcess&& other) noexcept;
  ~SurveyProcess();

  // Becomes ready when Next() has something to say.
  int fd() const { return surveys_.get(); }
  // Nothing once the process has ended.
  std::optional<Survey> Next();
  // Returns the `requests_seen` of the first survey that is made after this call.
  int64_t Request();

 private:
  SurveyProcess() = default;
  static absl::StatusOr<SurveyProcess> Start(const std::string& mode, const std::string& argument);

  pid_t child_ = 0;
  Fd requests_;
  Fd surveys_;
  int64_t request_count_ = 0;
};

// For a node whose survey did not come.
void AddHungDriverProblem(v1::Node& node);

}  // namespace muster
