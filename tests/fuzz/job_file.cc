// A job file, then the path and the value of an override.
#include "coordinator/core/spec/job_file.h"
#include "absl/strings/str_split.h"
#include "common/text/printable.h"
#include "coordinator/core/spec/sweep.h"
#include "coordinator/core/spec/validate.h"
#include "tests/fuzz/fuzz.h"

namespace muster::fuzz {

void Fuzz(std::string_view input) {
  const auto [text, path, value] = Parts<3>(input);
  v1::ParseJobRequest request;
  request.set_text(text);
  if (!path.empty() && IsUtf8(path) && IsUtf8(value)) {
    v1::Override& change = *request.add_overrides();
    for (const std::string_view key : absl::StrSplit(path, '.')) change.add_path(key);
    change.set_value(value);
  }
  const absl::StatusOr<v1::ParseJobResponse> job = ParseJobFile(request, {});
  if (!job.ok()) {
    return Expect(absl::IsInvalidArgument(job.status()) && IsUtf8(job.status().message()));
  }
  // A client cannot read an answer whose texts are not UTF-8.
  Expect(v1::ParseJobResponse().ParseFromString(job->SerializeAsString()));
  for (const SweepPoint& point : ExpandSweep(job->spec())) Expect(!FindProblem(point.spec));
}

}  // namespace muster::fuzz
