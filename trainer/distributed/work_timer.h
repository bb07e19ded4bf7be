// Times a rank's own part of a step, which tells a slow rank from those that wait for it.
#pragma once

#include <c10/core/Event.h>

#include <chrono>

#include "trainer/distributed/process_group.h"

namespace muster {

// On a GPU it reads the stream's clock, so that the host need not wait.
class WorkTimer {
 public:
  // `group` must outlive this object.
  WorkTimer(c10::Device device, const ProcessGroup& group);

  void Start();
  void Stop();
  // Once the device has got past the stop. 0 for a rank that is alone.
  double Seconds() const;

 private:
  struct Mark {
    c10::Event on_device;
    std::chrono::steady_clock::time_point on_host = {};  // By a clock that stands while it waits.
  };

  void Set(Mark& mark) const;

  c10::Device device_;
  const ProcessGroup& group_;
  Mark start_;
  Mark stop_;
};

}  // namespace muster
