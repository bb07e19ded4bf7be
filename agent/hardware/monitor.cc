#include "agent/hardware/monitor.h"

#include "absl/log/log.h"
#include "agent/environment/python/inspect.h"
#include "agent/hardware/masks.h"
#include "common/devices/device.h"
#include "common/devices/problems.h"
#include "common/os/steady_clock.h"
#include "common/text/printable.h"
#include "common/text/units.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"

namespace muster {
namespace {

constexpr absl::Duration kDiskInterval = absl::Seconds(2);
constexpr absl::Duration kPythonTimeout = absl::Minutes(2);
constexpr absl::Duration kPythonInterval = absl::Minutes(1);

// Equal messages give equal bytes, whatever the order of their maps.
std::string Canonical(const google::protobuf::MessageLite& message) {
  std::string bytes;
  {
    google::protobuf::io::StringOutputStream output(&bytes);
    google::protobuf::io::CodedOutputStream coded(&output);
    coded.SetSerializationDeterministic(true);
    message.SerializeToCodedStream(&coded);
  }
  return bytes;
}

store::v1::FaultRecord LoadFaults(const fs::path& state_folder) {
  store::v1::FaultRecord record;
  if (!record.ParseFromString(ReadFile(state_folder / "faults.pb", kMiB).value_or("")))
    record.Clear();
  return record;
}

// Readings change all the time, so they travel apart from what the coordinator stores.
void MoveOutReadings(Hardware& hardware) {
  for (v1::Device& device : *hardware.node.mutable_devices()) {
    if (device.has_telemetry()) hardware.telemetry[device.id()] = device.telemetry();
    if (!device.unavailable_reason().empty())
      hardware.occupied[device.id()] = device.unavailable_reason();
    device.clear_telemetry();
    device.clear_unavailable_reason();
  }
}

}  // namespace

HardwareMonitor::HardwareMonitor(MonitorOptions options)
    : options_(std::move(options)),
      claims_(options_.share, options_.cluster_id),
      faults_(LoadFaults(options_.state_folder), BootId()),
      stored_faults_(Canonical(faults_.record())),
      host_(options_.simulated ? *options_.simulated : DescribeHost(options_.share)) {
  if (!options_.simulated) {
    MakeFolders(options_.cache_folder / "pythons").IgnoreError();  // Without it, nothing is cached.
    const auto environment = [this](const v1::Device& device) {
      Environment variables = options_.rank_environment;
      SetDeviceMask(IsGpu(device) ? std::vector{device} : std::vector<v1::Device>(),
                    Current()->mask_by_uuid, variables);
      return variables;
    };
    if (options_.probe) {
      prober_.emplace(ProbeOptions{SiblingProgram("muster-trainer"), environment},
                      options_.cache_folder / "probes", [this] { wakeup_.Notify(); });
    }
    std::thread(&HardwareMonitor::InspectPythons, this).detach();
  }
  std::thread(&HardwareMonitor::Run, this).detach();
  const absl::MutexLock lock(
      mutex_, absl::Condition(
                  +[](std::shared_ptr<const Hardware>* h) { return *h != nullptr; }, &current_));
}

std::shared_ptr<const Hardware> HardwareMonitor::Current() const {
  const absl::MutexLock lock(mutex_);
  return current_;
}

std::shared_ptr<const Hardware> HardwareMonitor::Fresh() {
  const absl::MutexLock lock(mutex_);
  if (!process_ || is_hung_) return current_;
  const int64_t request = process_->Request();
  const auto is_answered = [&] { return survey_.requests_seen() >= request; };
  mutex_.AwaitWithTimeout(absl::Condition(&is_answered), SurveyTimeout());
  return current_;
}

bool HardwareMonitor::HasFullDisk() {
  const absl::MutexLock lock(mutex_);
  if (IsDiskFull(options_.state_folder, is_disk_full_) != is_disk_full_) Publish();
  return is_disk_full_;
}

void HardwareMonitor::SetDiskCache(DiskCache cache) {
  const absl::MutexLock lock(mutex_);
  disk_cache_ = std::move(cache);
  if (is_disk_full_) disk_cache_.clear();
  Publish();
}

void HardwareMonitor::SetJobs(bool has_jobs,
                              const std::map<std::string, std::string>& job_by_device) {
  const absl::MutexLock lock(mutex_);
  if (has_jobs == has_jobs_ && job_by_device == job_by_device_) return;
  has_jobs_ = has_jobs;
  job_by_device_ = job_by_device;
  wakeup_.Notify();
}

void HardwareMonitor::SetUndrainMarks(std::map<std::string, int64_t> marks) {
  const absl::MutexLock lock(mutex_);
  if (marks == undrain_marks_) return;
  undrain_marks_ = std::move(marks);
  wakeup_.Notify();
}

void HardwareMonitor::Run() {
  bool is_watching = !options_.simulated;
  bool has_surveyed = !is_watching;
  absl::Time due = SteadyNow() + SurveyTimeout();
  absl::Time restart_at = absl::InfinitePast();
  const absl::MutexLock lock(mutex_);
  for (;;) {
    if (is_watching && !process_ && SteadyNow() >= restart_at) {
      absl::StatusOr<SurveyProcess> started = SurveyProcess::Watch(options_.interval);
      LOG_IF(ERROR, !started.ok() && !is_hung_) << started.status().message();
      if (started.ok()) process_.emplace(*std::move(started));
      restart_at = SteadyNow() + options_.interval;
    }
    is_hung_ = is_watching && SteadyNow() > due;
    if (has_surveyed || is_hung_) Publish();

    const int surveys = process_ ? process_->fd() : -1;
    mutex_.unlock();
    const std::optional<int> ready =
        WaitForAny({surveys, wakeup_.fd()}, is_watching ? options_.interval : kDiskInterval);
    mutex_.lock();
    wakeup_.Clear();
    if (ready != surveys) continue;
    std::optional<Survey> survey = process_->Next();
    if (!survey) {
      process_.reset();
      continue;
    }
    Take(*std::move(survey));
    due = SteadyNow() + SurveyTimeout();
    // A machine without a GPU needs no second process.
    if (!std::exchange(has_surveyed, true) && survey_.node().devices().empty() &&
        survey_.node().problems().empty()) {
      is_watching = false;
      process_.reset();
    }
  }
}

void HardwareMonitor::InspectPythons() {
  for (;; absl::SleepFor(kPythonInterval)) {
    std::map<std::string, fs::path> interpreters = options_.pythons;
    if (const auto usual = FindPythonOnPath(options_.rank_environment)) interpreters[""] = *usual;
    std::vector<v1::Python> pythons;
    pythons.reserve(interpreters.size());
    for (const auto& [name, path] : interpreters) {
      pythons.push_back(InspectPython(name, path, options_.rank_environment,
                                      options_.cache_folder / "pythons", kPythonTimeout,
                                      options_.python_ids(path)));
    }
    const absl::MutexLock lock(mutex_);
    pythons_ = std::move(pythons);
    wakeup_.Notify();
  }
}

void HardwareMonitor::Take(Survey survey) {
  claims_.Narrow(*survey.mutable_node());
  for (const store::v1::Xid& xid : survey.xids()) {
    for (const v1::Device& gpu : survey.node().devices()) {
      if (gpu.id() != xid.device_id() && gpu.parent_id() != xid.device_id()) continue;
      const auto job = job_by_device_.find(gpu.id());
      const bool is_fault =
          faults_.NoteXid(gpu.id(), xid.code(), job != job_by_device_.end() ? job->second : "");
      LOG_EVERY_N_SEC(WARNING, 1) << gpu.id() << " reported Xid " << xid.code()
                                  << (is_fault ? ", a hardware fault"
                                               : ", which is no fault of the card");
    }
  }
  survey_ = std::move(survey);
}

void HardwareMonitor::Publish() {
  if (!is_disk_full_ && IsDiskFull(options_.state_folder, /*was_full=*/false)) disk_cache_.clear();
  // Only without jobs, whose own files are already counted against it; and only for a real change.
  if (!(options_.simulated && options_.simulated->disk_bytes() > 0) && (!has_jobs_ || !current_)) {
    const int64_t free =
        (FreeDiskBytes(options_.state_folder) + disk_cache_.size_bytes()) / options_.share.count;
    if (std::abs(free - host_.disk_bytes()) > std::min(kGiB, free / 20)) host_.set_disk_bytes(free);
  }
  // The trainer's package may be installed while the agent runs.
  const fs::path trainer = SiblingProgram("muster-trainer");
  if (const FileStamp stamp = StampOf(trainer); std::exchange(trainer_stamp_, stamp) != stamp) {
    std::vector<std::string> lacks = VendorsTrainerLacks(trainer);
    // Simulated cards compute on the CPU, so any build serves them.
    if (options_.simulated && std::ranges::count(lacks, "cpu") == 0) lacks.clear();
    host_.mutable_trainer_lacks()->Assign(lacks.begin(), lacks.end());
  }
  Hardware next = {.node = survey_.node(), .mask_by_uuid = survey_.mask_by_uuid()};
  v1::Node& node = next.node;
  node.MergeFrom(host_);
  if (is_hung_) AddHungDriverProblem(node);
  is_disk_full_ = IsDiskFull(options_.state_folder, is_disk_full_);
  if (is_disk_full_) {
    AddProblem(node, "the disk of " + Printable(options_.state_folder.native()) + " is full",
               "free some space there, and the node takes jobs again by itself")
        .set_stops_node(true);
  }
  node.set_pythons_pending(!options_.simulated && !pythons_);
  if (pythons_) node.mutable_pythons()->Add(pythons_->begin(), pythons_->end());
  for (v1::Device& device : *node.mutable_devices()) {
    const auto mark = undrain_marks_.find(device.id());
    if (mark != undrain_marks_.end() && faults_.NoteUndrainMark(device, mark->second) && prober_) {
      prober_->Forget(device.id());  // It may have been repaired.
    }
    faults_.Apply(device);
  }
  StoreFaults();
  MoveOutReadings(next);
  *next.by_rule.mutable_devices() = node.devices();

  if (prober_) {
    std::set<std::string> busy;
    for (const auto& [id, job] : job_by_device_) busy.insert(id);
    for (const auto& [id, reason] : next.occupied) busy.insert(id);
    prober_->SetBusy(has_jobs_, busy);
    prober_->SetHardware(node);
    const std::map<std::string, v1::Measurement> measured = prober_->Measurements();
    for (v1::Device& device : *node.mutable_devices()) {
      if (measured.contains(device.id())) ApplyMeasurement(measured.at(device.id()), device);
    }
    FlagSlowTwins(node);
  }
  for (const PrecisionOverride& change : options_.overrides) {
    if (ApplyOverride(change, node)) continue;
    AddProblem(node, "no device matches " + Quoted(change.device) + " in --precision-override",
               "`muster doctor` lists the devices");
  }

  const bool has_changed = !current_ || Canonical(node) != Canonical(current_->node);
  const bool is_news =
      has_changed || !next.telemetry.empty() || next.occupied != current_->occupied;
  next.version = (current_ ? current_->version : 0) + (has_changed ? 1 : 0);
  current_ = std::make_shared<const Hardware>(std::move(next));
  if (is_news) options_.on_change();
}

void HardwareMonitor::StoreFaults() {
  std::string bytes = Canonical(faults_.record());
  if (bytes == stored_faults_) return;
  const absl::Status status = WritePrivateFile(options_.state_folder / "faults.pb", bytes);
  LOG_IF(ERROR, !status.ok()) << status.message();
  stored_faults_ = std::move(bytes);
}

}  // namespace muster
