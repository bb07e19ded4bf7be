#include "cli/local/local_gpus.h"

#include "cli/terminal/terminal.h"
#include "common/devices/device.h"

namespace muster::cli {
namespace {

// Most laptops have integrated graphics, and few of their owners mean to train on it.
bool IsIntegrated(const v1::Device& gpu) {
  return gpu.unified_memory() && gpu.vendor() != Name(Vendor::kNvidia);
}

Precision BestOf(const v1::Device& gpu) { return *ParsePrecision(gpu.precisions(0)); }

}  // namespace

void ChooseDefaultGpus(const v1::Node& node, v1::JobSpec& spec) {
  v1::Resources& resources = *spec.mutable_resources();
  if (resources.has_gpus() || resources.procs() > 0) return;
  std::vector<v1::Device> cards;
  std::set<std::string> passed_over;
  for (const v1::Device& device : node.devices()) {
    if (!IsGpu(device)) continue;
    if (IsIntegrated(device)) {
      passed_over.insert(device.model());
    } else if (!spec.has_trainer() ||
               std::ranges::count(node.trainer_lacks(), device.vendor()) == 0) {
      cards.push_back(device);
    } else if (passed_over.insert(device.model()).second) {
      Say("this build of the trainer cannot use the " + device.model());
    }
  }
  if (cards.empty()) return;  // An explicit `all` still finds whatever there is.
  resources.mutable_exclude_models()->Add(passed_over.begin(), passed_over.end());
  const auto is_unavailable = [](const v1::Device& gpu) {
    return !gpu.unavailable_reason().empty();
  };
  // With none to be had, the job waits and says why. It never moves to the CPU unasked.
  if (std::erase_if(cards, is_unavailable) == 0 || cards.empty())
    return resources.set_all_gpus(true);
  const v1::Device best = std::ranges::min(cards, {}, BestOf);
  resources.set_all_gpus(false);
  resources.set_gpus(static_cast<int>(std::ranges::count_if(cards, [&](const v1::Device& gpu) {
    return gpu.vendor() == best.vendor() && BestOf(gpu) == BestOf(best);
  })));
  if (!best.parent_id().empty()) resources.set_gpus(1);
  Say("some GPUs are busy or out of service, so the job gets the others; `muster doctor` tells "
      "more");
}

bool LacksWorkingGpus(const v1::Node& node, const v1::JobSpec& spec) {
  const auto could_serve = [&](const v1::Device& gpu) {
    return IsGpu(gpu) && gpu.fault().empty() &&
           std::ranges::find_first_of(gpu.precisions(), spec.precision()) != gpu.precisions().end();
  };
  return std::ranges::count_if(node.devices(), could_serve) < spec.resources().gpus();
}

}  // namespace muster::cli
