// `muster-trainer --probe`: how fast, and how rightly, a device multiplies in each precision.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "common/precision/precision.h"

namespace muster {

// Multiplies square matrices on one device.
class MatmulBenchmark {
 public:
  static constexpr int kSmallestSize = 64;
  static constexpr int kLargestSize = 8192;

  struct Trial {
    double seconds = 0;  // For all the repeats.
    // The largest error of any element, relative to a typical element. NaN if one is not finite.
    double error = 0;
  };

  virtual ~MatmulBenchmark() = default;

  // "cpu", "cuda" or "xpu".
  virtual std::string Kind() const = 0;
  // `size` is a power of two. May throw, or end the process.
  virtual Trial Multiply(Precision precision, int size, int repeats) = 0;
};

struct ProbeReport {
  std::string json;  // One line.
  bool measured = false;
};

// Opens and uses the device in a forked child, and starts over without any 16-bit precision that
// throws or crashes there. So call it before this process has used a GPU or started a thread.
// Gives up as soon as nobody reads this process's stdout.
ProbeReport Probe(const std::function<std::unique_ptr<MatmulBenchmark>()>& open);

}  // namespace muster
