#include "agent/hardware/faults.h"

#include "absl/strings/str_cat.h"
#include "common/devices/problems.h"

namespace muster {
namespace {

constexpr int kFaultRecordFormat = 1;
constexpr int kContextSwitchTimeout = 109;

// The codes for which NVIDIA's catalogue calls for a reset or a reboot. The others come from
// applications, or need no action.
constexpr std::pair<int, std::string_view> kHardwareXids[] = {
    {46, "it stopped processing"},
    {48, "a double-bit ECC error"},
    {62, "its microcontroller halted"},
    {64, "it could not replace a bad memory row"},
    {74, "an NVLink error"},
    {79, "it fell off the bus"},
    {95, "an uncontained ECC error"},
    {110, "a security fault"},
    {119, "its firmware timed out"},
    {120, "a firmware error"},
    {136, "a link failed to train"},
    {140, "an unrecovered ECC error"},
    {143, "it failed to initialize"},
    {155, "an NVLink error"},
    {156, "it retired a resource"},
    {158, "a fatal timeout"},
};

}  // namespace

FaultTracker::FaultTracker(store::v1::FaultRecord record, const std::string& boot_id)
    : record_(std::move(record)) {
  if (record_.boot_id() != boot_id) {
    record_.clear_faults();
    record_.clear_forgiven();
  }
  record_.set_format(kFaultRecordFormat);
  record_.set_boot_id(boot_id);
}

bool FaultTracker::NoteXid(const std::string& device_id, int code, const std::string& job) {
  const auto* known =
      std::ranges::find(kHardwareXids, code, &std::pair<int, std::string_view>::first);
  std::string_view meaning = known != std::end(kHardwareXids) ? known->second : "";
  // One job's kernels can cause it; under a second job, the card is the likelier cause.
  if (code == kContextSwitchTimeout && !job.empty()) {
    const std::string earlier = std::exchange(timed_out_under_[device_id], job);
    if (!earlier.empty() && earlier != job) meaning = "a context switch timed out, under two jobs";
  }
  if (meaning.empty()) return false;
  record_.mutable_faults()->try_emplace(
      device_id,
      absl::StrCat("reported Xid ", code, " (", meaning, "); reboot, or reset and undrain it"));
  return true;
}

bool FaultTracker::NoteUndrainMark(const v1::Device& surveyed, int64_t mark) {
  const std::string& id = surveyed.id();
  if (std::exchange((*record_.mutable_undrain_marks())[id], mark) == mark) return false;
  record_.mutable_faults()->erase(id);
  timed_out_under_.erase(id);
  if (surveyed.fault().find(kEccError) != std::string::npos) {
    (*record_.mutable_forgiven())[id] = surveyed.fault();
  }
  return true;
}

void FaultTracker::Apply(v1::Device& surveyed) const {
  const auto forgiven = record_.forgiven().find(surveyed.id());
  if (forgiven != record_.forgiven().end() && forgiven->second == surveyed.fault())
    surveyed.clear_fault();
  const auto remembered = record_.faults().find(surveyed.id());
  if (remembered != record_.faults().end()) surveyed.set_fault(remembered->second);
}

}  // namespace muster
