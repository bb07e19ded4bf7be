#include "trainer/distributed/process_group.h"

#include <torch/version.h>

#include <chrono>
#include <iostream>
#include <stdexcept>
#include <string_view>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "trainer/kernels/upload.h"

#ifdef MUSTER_CUDA
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace muster {
namespace {

// How long a rank waits for the others in a collective.
constexpr std::chrono::minutes kTimeout(10);
// And to meet, since each node first prepares all of the data, at its own pace.
constexpr std::chrono::hours kRendezvousTimeout(24);

c10::intrusive_ptr<c10d::Store> ConnectToStore(const Launch& launch) {
  c10d::TCPStoreOptions options;
  options.port = launch.master_port;
  options.isServer = launch.rank == 0 && !launch.launcher_hosts_store;
  options.waitWorkers = false;
  options.timeout = kRendezvousTimeout;
  // A launcher's store may still hold the addresses of an earlier attempt.
  return c10::make_intrusive<c10d::PrefixStore>(
      "muster/" + std::to_string(launch.restart_count),
      c10::make_intrusive<c10d::TCPStore>(launch.master_address, options));
}

c10::intrusive_ptr<c10d::Backend> MakeGloo(const c10::intrusive_ptr<c10d::Store>& store,
                                           const Launch& launch) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create_default(kTimeout);  // Reads GLOO_SOCKET_IFNAME.
  // Gloo would announce its connections in the job's output.
  std::cout.setstate(std::ios::failbit);
  auto gloo = c10::make_intrusive<Gloo>(store, launch.rank, launch.world_size, options);
  std::cout.clear();
  return gloo;
}

c10::intrusive_ptr<c10d::ProcessGroup> MakeGroup(const Launch& launch, c10::Device device) {
  const c10::intrusive_ptr<c10d::Store> store = ConnectToStore(launch);
  if (store->add("arrived", 1) == launch.world_size) store->add("all", 1);
  store->wait({"all"}, kRendezvousTimeout);
  auto group = c10::make_intrusive<c10d::ProcessGroup>(store, launch.rank, launch.world_size);
#ifdef MUSTER_CUDA
  if (device.is_cuda()) {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = kTimeout;
    group->setDefaultBackend(c10d::ProcessGroup::NCCL);
    group->setBackend(device.type(), c10d::ProcessGroup::NCCL,
                      c10::make_intrusive<c10d::ProcessGroupNCCL>(store, launch.rank,
                                                                  launch.world_size, options));
    return group;
  }
#endif
  group->setDefaultBackend(c10d::ProcessGroup::GLOO);
  group->setBackend(device.type(), c10d::ProcessGroup::GLOO, MakeGloo(store, launch));
  return group;
}

c10::intrusive_ptr<c10d::ProcessGroup> Rendezvous(const Launch& launch, c10::Device device) {
  try {
    return MakeGroup(launch, device);
  } catch (const std::exception& error) {
    const std::string_view cause = error.what();  // A backtrace may follow the first line.
    throw std::runtime_error("cannot meet the other ranks at " + launch.master_address + ":" +
                             std::to_string(launch.master_port) + ": " +
                             std::string(cause.substr(0, cause.find('\n'))) +
                             "\nhint: check MASTER_ADDR, MASTER_PORT and GLOO_SOCKET_IFNAME");
  }
}

}  // namespace

struct ProcessGroup::Connection {
  c10::intrusive_ptr<c10d::ProcessGroup> group;
};

ProcessGroup::ProcessGroup(const Launch& launch, c10::Device device)
    : rank_(launch.rank), size_(launch.world_size), device_(device) {
  if (size_ > 1) connection_ = std::make_unique<Connection>(Connection{Rendezvous(launch, device)});
}

ProcessGroup::~ProcessGroup() = default;

std::function<void()> ProcessGroup::StartAllReduce(const at::Tensor& values) {
  if (size_ == 1) return [] {};
  std::vector<at::Tensor> tensors = {values};
  c10::intrusive_ptr<c10d::Work> work;
  Await([&] { work = connection_->group->allreduce(tensors); });
  return [this, work] {
    const auto start = std::chrono::steady_clock::now();
    Await([&] { work->wait(); });
    waited_ += std::chrono::steady_clock::now() - start;
  };
}

std::vector<double> ProcessGroup::AllReduceSum(const std::vector<double>& values) {
  const at::Tensor on_device = Upload(values, device_);
  StartAllReduce(on_device)();
  const at::Tensor sums = on_device.cpu();
  CheckNotAborted();
  return {sums.const_data_ptr<double>(), sums.const_data_ptr<double>() + sums.numel()};
}

int64_t ProcessGroup::AllReduceMin(int64_t value) {
  if (size_ == 1) return value;
  std::vector<at::Tensor> tensors = {Upload(std::vector{value}, device_)};
  c10d::AllreduceOptions options;
  options.reduceOp = c10d::ReduceOp::MIN;
  Await([&] { connection_->group->allreduce(tensors, options)->wait(); });
  return tensors[0].item<int64_t>();
}

void ProcessGroup::Broadcast(const at::Tensor& values, int sender) {
  if (size_ == 1 || values.numel() == 0) return;
  std::vector<at::Tensor> tensors = {values};
  c10d::BroadcastOptions options;
  options.rootRank = sender;
  Await([&] { connection_->group->broadcast(tensors, options)->wait(); });
}

void ProcessGroup::Leave() {
  if (size_ == 1) return;
  AllReduceSum({0});
  connection_->group->shutdown();
}

void ProcessGroup::Abort() {
  if (size_ == 1 || !device_.is_cuda()) return;
  is_aborted_ = true;
  connection_->group->abort();
}

void ProcessGroup::CheckNotAborted() const {
  if (is_aborted_) throw std::runtime_error("NCCL communicator was aborted, as a rank is lost");
}

void ProcessGroup::Await(const std::function<void()>& collective) {
  try {
    collective();
  } catch (const std::exception&) {
    is_broken_ = true;
    throw;
  }
}

std::string ProcessGroup::backend() const { return device_.is_cuda() ? "NCCL" : "Gloo"; }

std::string DescribeBackends() {
  std::string description = "LibTorch " TORCH_VERSION ", Gloo";
#ifdef MUSTER_CUDA
  description += ", NCCL " + c10d::getNcclVersion();
#endif
  return description;
}

}  // namespace muster
