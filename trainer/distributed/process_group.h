// The ranks of a job, as one of them sees it: c10d over NCCL on GPUs, and over Gloo on CPUs.
#pragma once

#include <c10/core/Device.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "trainer/distributed/launch.h"

namespace at {
class Tensor;
}  // namespace at

namespace muster {

// Every rank must make the same calls in the same order. Tensors lie on the group's device.
class ProcessGroup {
 public:
  // Waits for the other ranks.
  ProcessGroup(const Launch& launch, c10::Device device);
  ~ProcessGroup();

  // Starts to replace `values` with their sums over all ranks. Calling the result waits for that:
  // on a GPU it is the stream that waits, and not the host.
  std::function<void()> StartAllReduce(const at::Tensor& values);

  // These two give every rank the same result.
  std::vector<double> AllReduceSum(const std::vector<double>& values);
  int64_t AllReduceMin(int64_t value);
  bool All(bool condition) { return AllReduceMin(condition ? 1 : 0) == 1; }

  void Broadcast(const at::Tensor& values, int sender);

  // Waits for all ranks to get here, then disconnects.
  void Leave();

  // For any thread. Ends NCCL's waiting, which holds up all of a GPU's work, and leaves garbage in
  // the collectives' results. Gloo holds up only its caller, and has no abort.
  void Abort();
  void CheckNotAborted() const;
  // Whether a collective has failed, as it does when another rank has gone.
  bool is_broken() const { return is_broken_ || is_aborted_; }

  int rank() const { return rank_; }
  int size() const { return size_; }
  std::string backend() const;
  // How long the host has waited for the sums that it started, in all.
  std::chrono::steady_clock::duration waited() const { return waited_; }

 private:
  struct Connection;  // Keeps c10d's slow headers out of other files.

  // Calls it, and notes a failure.
  void Await(const std::function<void()>& collective);

  bool is_broken_ = false;
  std::atomic<bool> is_aborted_ = false;
  int rank_;
  int size_;
  c10::Device device_;
  std::chrono::steady_clock::duration waited_ = {};
  std::unique_ptr<Connection> connection_;  // Null for a rank that is alone.
};

// LibTorch's version, and the backends that this build has.
std::string DescribeBackends();

}  // namespace muster
