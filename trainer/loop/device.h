// Where a rank computes, and in which precision.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <cstdint>
#include <functional>
#include <string>

#include "common/precision/precision.h"
#include "trainer/distributed/launch.h"

namespace muster {

struct Device {
  c10::Device id;
  std::string name;
  Precision precision;
};

// Makes the rank's device current. Throws if it is missing, or if it would only emulate the
// assigned precision, unless that was granted or the node is simulated.
Device SelectDevice(const Launch& launch);

c10::ScalarType TypeOf(Precision precision);

// What this rank may take of its device in all, counting what it holds already.
int64_t AvailableBytes(const Device& device, const Launch& launch);

// The most that it has held so far.
int64_t PeakBytes(const Device& device);

// Runs `work`, and returns false if that ran out of memory.
bool FitsInMemory(const std::function<void()>& work);

}  // namespace muster
