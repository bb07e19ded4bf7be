// Where a rank computes, and in which precision.
#pragma once

#include <c10/core/Device.h>

#include <string>

#include "common/precision/precision.h"
#include "trainer/launch.h"

namespace muster {

struct Device {
  c10::Device id;
  std::string name;
  Precision precision;
};

// Makes the rank's device current. Throws if it is missing, or if it would only emulate the
// assigned precision, unless that was granted or the node is simulated.
Device SelectDevice(const Launch& launch);

// While it lives, this thread's matrix products use the device's precision. Weights stay in fp32.
class Autocast {
 public:
  explicit Autocast(const Device& device);
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast();

 private:
  c10::DeviceType type_;
};

}  // namespace muster
