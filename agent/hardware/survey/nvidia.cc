#include "agent/hardware/survey/nvidia.h"

#include <thread>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "agent/hardware/discovery/sysfs.h"
#include "common/devices/device.h"
#include "common/devices/problems.h"

namespace muster {
namespace {

constexpr size_t kMaxQueuedEvents = 1000;

// Like CUDA, it stops at the first entry that names nothing.
void ApplyMask(std::string_view mask, std::vector<v1::Device>& gpus) {
  std::set<std::string> selected;
  for (const std::string_view entry : absl::StrSplit(mask, ',')) {
    int index = 0;
    const bool is_index = absl::SimpleAtoi(entry, &index);
    bool is_valid = false;
    for (const v1::Device& gpu : gpus) {
      if (is_index ? gpu.index() != index
                   : entry.size() <= 4 ||
                         !(gpu.id().starts_with(entry) || gpu.parent_id().starts_with(entry))) {
        continue;
      }
      selected.insert(gpu.id());
      is_valid = true;
    }
    if (!is_valid) break;
  }
  std::erase_if(gpus, [&](const v1::Device& gpu) { return !selected.contains(gpu.id()); });
}

// CUDA's own order is fastest first, which NVML does not tell.
bool IsAmbiguous(std::string_view mask, const std::vector<v1::Device>& gpus) {
  const char* order = std::getenv("CUDA_DEVICE_ORDER");
  const auto differs = [&](const v1::Device& gpu) { return gpu.model() != gpus.front().model(); };
  return (order == nullptr || std::string_view(order) != "PCI_BUS_ID") &&
         mask.find('-') == std::string_view::npos && std::ranges::any_of(gpus, differs);
}

}  // namespace

void NvidiaSurveyor::AddTo(store::v1::Survey& survey) {
  const char* mask = std::getenv("CUDA_VISIBLE_DEVICES");
  if (mask != nullptr && (*mask == '\0' || *mask == '-')) return;
  v1::Node& node = *survey.mutable_node();
  if (const int code = Start()) return AddWithoutDriver(code, node);
  node.set_driver_version(library_->Text("nvmlSystemGetDriverVersion"));
  if (const auto cuda = library_->Get<int>("nvmlSystemGetCudaDriverVersion_v2")) {
    node.set_cuda_version(absl::StrCat(*cuda / 1000, ".", *cuda % 1000 / 10));
  }
  ReadCards();
  ReadLinks();
  std::vector<v1::Device> gpus = ListDevices(survey);
  if (mask != nullptr && IsAmbiguous(mask, gpus)) {
    AddProblem(node,
               "CUDA_VISIBLE_DEVICES is read in PCI order, as nvidia-smi counts, but CUDA "
               "puts the fastest of these unlike cards first",
               "set CUDA_DEVICE_ORDER=PCI_BUS_ID, or name the cards by UUID");
  }
  if (mask != nullptr) ApplyMask(mask, gpus);
  node.mutable_devices()->Add(gpus.begin(), gpus.end());

  const absl::MutexLock lock(mutex_);
  for (const nvml::Event& event : std::exchange(events_, {})) {
    for (const Slot& slot : slots_) {
      if (slot.known.handle != event.device) continue;
      store::v1::Xid& xid = *survey.add_xids();
      xid.set_device_id(slot.known.device.id());
      xid.set_code(static_cast<int>(event.data));
    }
  }
}

int NvidiaSurveyor::Start() {
  if (!library_) library_ = nvml::Library::Load();
  if (!library_) return nvml::kLibraryNotFound;
  if (const int code = library_->Call("nvmlInit_v2")) return code;
  // Starts are counted, so a second one only asks whether the driver still works.
  if (has_started_) {
    library_->Call("nvmlShutdown");
    return nvml::kSuccess;
  }
  unsigned count = 0;
  if (const int code = library_->Call("nvmlDeviceGetCount_v2", &count)) {
    library_->Call("nvmlShutdown");
    return code;
  }
  slots_.resize(count);
  has_started_ = true;
  return nvml::kSuccess;
}

void NvidiaSurveyor::AddWithoutDriver(int code, v1::Node& node) const {
  const bool is_absent = code == nvml::kLibraryNotFound || code == nvml::kDriverNotLoaded;
  if (const std::optional<v1::Device> jetson = is_absent ? JetsonGpu(root_) : std::nullopt) {
    *node.add_devices() = *jetson;
    return;
  }
  const std::vector<v1::Device> on_pci = NvidiaGpusOnPci(root_);
  if (is_absent && on_pci.empty() && !has_started_) return;
  node.mutable_devices()->Add(on_pci.begin(), on_pci.end());
  const std::string fix = code == nvml::kVersionMismatch ? "the driver was upgraded, so reboot"
                          : is_absent ? "install the driver, or pass the GPUs into the container"
                                      : "see `dmesg` and `nvidia-smi`, and reboot";
  AddProblem(node,
             is_absent ? "this machine has NVIDIA GPUs, but no driver for them is in reach"
                       : "NVIDIA's driver does not work: " + library_->Describe(code),
             fix + "; to use the CPUs alone, set CUDA_VISIBLE_DEVICES to nothing")
      .set_stops_node(true);
}

// Each on a thread of its own, so that one that hangs does not hide the others.
void NvidiaSurveyor::ReadCards() {
  const auto deadline = std::chrono::steady_clock::now() + absl::ToChronoNanoseconds(timeout_);
  std::vector<bool> was_hanging;
  for (unsigned number = 0; number < slots_.size(); ++number) {
    was_hanging.push_back(slots_[number].reading.valid());
    if (was_hanging.back()) continue;
    slots_[number].reading = std::async(std::launch::async, ReadNvidiaCard, *library_, number);
  }
  for (size_t number = 0; number < slots_.size(); ++number) {
    Slot& slot = slots_[number];
    if (slot.reading.wait_until(was_hanging[number] ? std::chrono::steady_clock::now()
                                                    : deadline) != std::future_status::ready) {
      slot.known.device.set_unavailable_reason("does not answer the driver's queries");
      slot.known.device.clear_telemetry();
      continue;
    }
    NvidiaCard card = slot.reading.get();
    if (card.device.id().empty() && !slot.known.device.id().empty()) {
      slot.known.device.set_fault(card.device.fault());
      slot.known.device.clear_telemetry();
    } else {
      slot.known = std::move(card);
      WatchForXids(slot);
    }
  }
}

void NvidiaSurveyor::WatchForXids(Slot& slot) {
  if (slot.known.device.id().empty() || std::exchange(slot.is_watched, true)) return;
  const bool is_first = event_set_ == nullptr;
  if (is_first && library_->Call("nvmlEventSetCreate", &event_set_) != nvml::kSuccess) return;
  library_->Call("nvmlDeviceRegisterEvents", slot.known.handle, nvml::kXidEvents, event_set_);
  if (!is_first) return;
  std::thread([this] {
    for (nvml::Event event = {};;) {
      const int code = library_->Call("nvmlEventSetWait_v2", event_set_, &event, /*ms*/ 5000U);
      if (code == nvml::kSuccess) {
        const absl::MutexLock lock(mutex_);
        if (events_.size() < kMaxQueuedEvents) events_.push_back(event);
        on_xid_.Notify();
      } else {
        absl::SleepFor(code == nvml::kTimeout ? absl::Milliseconds(10) : absl::Seconds(1));
      }
    }
  }).detach();
}

void NvidiaSurveyor::ReadLinks() {
  const auto can_link = [](const Slot& slot) {
    return !slot.reading.valid() && !slot.known.device.id().empty() &&
           slot.known.device.fault().empty() && !slot.known.is_in_mig_mode;
  };
  for (const Slot& from : slots_) {
    for (const Slot& to : slots_) {
      const std::pair key(from.known.device.id(), to.known.device.id());
      if (&from == &to || !can_link(from) || !can_link(to) || links_.contains(key)) continue;
      links_[key] = links_[{key.second, key.first}] =
          ReadNvidiaLink(*library_, from.known, to.known);
    }
  }
}

std::vector<v1::Device> NvidiaSurveyor::ListDevices(store::v1::Survey& survey) const {
  std::vector<NvidiaCard> cards;
  for (size_t number = 0; number < slots_.size(); ++number) {
    NvidiaCard card = slots_[number].known;
    if (card.is_off_limits) {
      AddProblem(*survey.mutable_node(),
                 absl::StrCat("NVIDIA GPU ", number, " is off limits to this user or container"),
                 "to use it, grant access to its /dev/nvidia device");
      continue;
    }
    if (card.device.id().empty()) {
      card.device.MergeFrom(ClassifyDevice({.vendor = Vendor::kNvidia}, "NVIDIA GPU"));
      card.device.clear_precisions();
      card.device.add_precisions(Name(Precision::kFp32));
      card.device.set_id(absl::StrCat("nvidia-", number));
    }
    // CUDA may or may not count such a card.
    if (card.device.pci_address().empty() || card.is_in_mig_mode || !card.device.has_telemetry()) {
      survey.set_mask_by_uuid(true);
    }
    cards.push_back(std::move(card));
  }
  const auto address_of = [](const NvidiaCard& card) { return card.device.pci_address(); };
  if (std::ranges::count(cards, "", address_of) == 0)
    std::ranges::stable_sort(cards, {}, address_of);

  std::vector<v1::Device> gpus;
  for (int index = 0; index < std::ssize(cards); ++index) {
    const NvidiaCard& card = cards[index];
    if (card.is_in_mig_mode && card.slices.empty()) {
      AddProblem(*survey.mutable_node(),
                 absl::StrCat("NVIDIA GPU ", index, " is in MIG mode, and has no slice"),
                 "make slices with `nvidia-smi mig -cgi PROFILE -C`, or turn MIG off");
    }
    for (v1::Device gpu : card.is_in_mig_mode ? card.slices : std::vector{card.device}) {
      gpu.set_index(index);
      gpu.set_fault(card.device.fault());
      gpu.set_unavailable_reason(card.device.unavailable_reason());
      for (const auto& [ends, kind] : links_) {
        if (ends.first == gpu.id() && !kind.empty()) (*gpu.mutable_links())[ends.second] = kind;
      }
      gpus.push_back(std::move(gpu));
    }
  }
  return gpus;
}

}  // namespace muster
