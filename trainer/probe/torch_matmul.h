// The probe's matrix products, in LibTorch.
#pragma once

#include <memory>

#include "trainer/probe/probe.h"

namespace muster {

// Opens the first device of the kind that MUSTER_DEVICE names; without it, a GPU if there is one.
// A CPU is used with one thread. Throws if the device is missing, if this build cannot drive it, or
// if this build drives another vendor's GPUs than MUSTER_PROBE_VENDOR asks for.
std::unique_ptr<MatmulBenchmark> OpenTorchMatmul();

}  // namespace muster
