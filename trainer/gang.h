// The ranks of a job, as one of them sees it: c10d over NCCL on GPUs, and over Gloo on CPUs.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "trainer/launch.h"

namespace at {
class Tensor;
}  // namespace at

namespace muster {

class Model;

// Every rank must make the same calls in the same order, apart from Backward without an exchange.
class Gang {
 public:
  // Waits for the other ranks, then overwrites the model's parameters with rank 0's.
  // Throws InputError unless all ranks bring the same `agreement`.
  Gang(const Launch& launch, const Model& model, uint64_t agreement);
  ~Gang();

  // Adds the gradient of `loss` to the parameters' gradients. With `exchange`, these are then
  // averaged over the ranks, bucket by bucket while the pass still runs.
  void Backward(const at::Tensor& loss, bool exchange);

  // The sum of each value over all ranks, the same on each of them.
  std::vector<double> Sum(std::vector<double> values);

  // Waits for all ranks to get here, then disconnects.
  void Leave();

  std::string backend() const;

 private:
  struct Connection;
  std::unique_ptr<Connection> connection_;  // Keeps c10d's slow headers out of other files.
};

// LibTorch's version, and the backends that this build has.
std::string DescribeBackends();

}  // namespace muster
