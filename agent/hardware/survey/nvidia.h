#pragma once

#include <future>
#include <map>
#include <optional>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "agent/hardware/survey/nvidia_card.h"
#include "common/os/files.h"
#include "common/os/signals.h"
#include "muster/store/v1/agent_state.pb.h"

namespace muster {

// Looks at a machine's NVIDIA GPUs, again and again. It must live until the process ends.
class NvidiaSurveyor {
 public:
  // A card that takes longer than `timeout` to answer is passed over. `on_xid` is notified when
  // there is an error to report.
  NvidiaSurveyor(fs::path root, absl::Duration timeout, Wakeup& on_xid)
      : root_(std::move(root)), timeout_(timeout), on_xid_(on_xid) {}

  // Adds the GPUs that CUDA_VISIBLE_DEVICES allows, in PCI order.
  void AddTo(store::v1::Survey& survey);
  // The loaded library goes on working after an upgrade, while every new process fails.
  bool NeedsNewProcess() const { return library_ && library_->WasReplaced(); }

 private:
  struct Slot {
    std::future<NvidiaCard> reading;
    NvidiaCard known;  // Keeps its identity when the card stops answering.
    bool is_watched = false;
  };

  // Returns NVML's code.
  int Start();
  void AddWithoutDriver(int code, v1::Node& node) const;
  void ReadCards();
  void WatchForXids(Slot& slot);
  void ReadLinks();
  std::vector<v1::Device> ListDevices(store::v1::Survey& survey) const;

  const fs::path root_;
  const absl::Duration timeout_;
  Wakeup& on_xid_;
  std::optional<nvml::Library> library_;
  bool has_started_ = false;
  std::vector<Slot> slots_;
  std::map<std::pair<std::string, std::string>, std::string> links_;
  nvml::Handle event_set_ = nullptr;

  absl::Mutex mutex_;
  std::vector<nvml::Event> events_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace muster
