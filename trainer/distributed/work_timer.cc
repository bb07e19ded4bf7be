#include "trainer/distributed/work_timer.h"

#include <c10/core/impl/VirtualGuardImpl.h>

namespace muster {

WorkTimer::WorkTimer(c10::Device device, const ProcessGroup& group)
    : device_(device),
      group_(group),
      start_{c10::Event(device.type(), c10::EventFlag::BACKEND_DEFAULT)},
      stop_{c10::Event(device.type(), c10::EventFlag::BACKEND_DEFAULT)} {}

void WorkTimer::Start() { Set(start_); }

void WorkTimer::Stop() { Set(stop_); }

double WorkTimer::Seconds() const {
  if (group_.size() == 1) return 0;
  if (!device_.is_cpu()) return start_.on_device.elapsedTime(stop_.on_device) / 1000;
  return std::chrono::duration<double>(stop_.on_host - start_.on_host).count();
}

void WorkTimer::Set(Mark& mark) const {
  if (group_.size() == 1) return;
  mark.on_host = std::chrono::steady_clock::now() - group_.waited();
  if (!device_.is_cpu()) {
    mark.on_device.record(c10::impl::VirtualGuardImpl(device_.type()).getStream(device_));
  }
}

}  // namespace muster
