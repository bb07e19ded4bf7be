#include "trainer/gang.h"

#include <torch/version.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <stdexcept>
#include <string_view>
#include <torch/csrc/distributed/c10d/HashStore.hpp>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/csrc/distributed/c10d/reducer.hpp>
#include <type_traits>
#include <utility>

#include "trainer/exit.h"
#include "trainer/model.h"

#ifdef MUSTER_CUDA
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>
#endif

namespace muster {
namespace {

using c10d::ProcessGroup;

// How long a rank waits for the others, to meet or in a collective.
constexpr std::chrono::minutes kTimeout(10);

c10::intrusive_ptr<c10d::Store> ConnectToStore(const Launch& launch) {
  if (launch.world_size == 1) return c10::make_intrusive<c10d::HashStore>();
  c10d::TCPStoreOptions options;
  options.port = launch.master_port;
  options.isServer = launch.rank == 0 && !launch.launcher_hosts_store;
  options.waitWorkers = false;
  options.timeout = kTimeout;
  // A launcher's store may still hold the addresses of an earlier attempt.
  return c10::make_intrusive<c10d::PrefixStore>(
      "muster/" + std::to_string(launch.restart_count),
      c10::make_intrusive<c10d::TCPStore>(launch.master_address, options));
}

c10::intrusive_ptr<c10d::Backend> MakeGloo(const c10::intrusive_ptr<c10d::Store>& store,
                                           const Launch& launch) {
  using Gloo = c10d::ProcessGroupGloo;
  c10::intrusive_ptr<Gloo::Options> options;
  if (launch.world_size == 1) {
    options = Gloo::Options::create(kTimeout);
    options->devices.push_back(Gloo::createDeviceForHostname("127.0.0.1"));
  } else {
    options = Gloo::Options::create_default(kTimeout);  // Reads GLOO_SOCKET_IFNAME.
  }
  std::cout.setstate(
      std::ios::failbit);  // Gloo would announce its connections in the job's output.
  auto gloo = c10::make_intrusive<Gloo>(store, launch.rank, launch.world_size, options);
  std::cout.clear();
  return gloo;
}

c10::intrusive_ptr<ProcessGroup> MakeGroup(const Launch& launch, c10::Device device) {
  const c10::intrusive_ptr<c10d::Store> store = ConnectToStore(launch);
  auto group = c10::make_intrusive<ProcessGroup>(store, launch.rank, launch.world_size);
#ifdef MUSTER_CUDA
  if (device.is_cuda()) {
    const auto options = c10d::ProcessGroupNCCL::Options::create();
    options->timeout = kTimeout;
    group->setDefaultBackend(ProcessGroup::NCCL);
    group->setBackend(device.type(), ProcessGroup::NCCL,
                      c10::make_intrusive<c10d::ProcessGroupNCCL>(store, launch.rank,
                                                                  launch.world_size, options));
    return group;
  }
#endif
  group->setDefaultBackend(ProcessGroup::GLOO);
  group->setBackend(device.type(), ProcessGroup::GLOO, MakeGloo(store, launch));
  return group;
}

c10::intrusive_ptr<ProcessGroup> Meet(const Launch& launch, c10::Device device) {
  try {
    return MakeGroup(launch, device);
  } catch (const std::exception& error) {
    if (launch.world_size == 1) throw;
    const std::string_view cause = error.what();  // A backtrace may follow the first line.
    throw std::runtime_error("cannot meet the other ranks at " + launch.master_address + ":" +
                             std::to_string(launch.master_port) + ": " +
                             std::string(cause.substr(0, cause.find('\n'))) +
                             "\nhint: check MASTER_ADDR, MASTER_PORT and GLOO_SOCKET_IFNAME");
  }
}

// LibTorch 2.11 added a list of bucket sizes to the constructor.
template <typename... Arguments>
std::unique_ptr<c10d::Reducer> ConstructReducer(const Arguments&... arguments) {
  if constexpr (std::is_constructible_v<c10d::Reducer, Arguments...>) {
    return std::make_unique<c10d::Reducer>(arguments...);
  } else {
    return std::make_unique<c10d::Reducer>(arguments..., std::vector<int64_t>());
  }
}

std::unique_ptr<c10d::Reducer> MakeReducer(const c10::intrusive_ptr<ProcessGroup>& group,
                                           const std::vector<at::Tensor>& in_backward_order) {
  std::vector<std::vector<size_t>> one_bucket = {std::vector<size_t>(in_backward_order.size())};
  std::iota(one_bucket[0].begin(), one_bucket[0].end(), 0);
  std::unique_ptr<c10d::Reducer> reducer = ConstructReducer(
      in_backward_order, one_bucket, group, /*expect_sparse_gradients=*/std::vector<bool>(),
      int64_t{c10d::kDefaultBucketBytesCap}, /*find_unused_parameters=*/false,
      /*gradient_as_bucket_view=*/true, /*param_names=*/std::unordered_map<size_t, std::string>(),
      int64_t{c10d::kDefaultFirstBucketBytes}, /*skip_all_reduce_unused_params=*/false,
      /*use_python_reducer=*/false);
  // PyTorch lays the buckets out anew after the first step. Doing it now keeps the order of every
  // sum the same in a resumed run as in an uninterrupted one.
  reducer->push_rebuilt_params_for_all_indices();
  reducer->rebuild_buckets();
  return reducer;
}

}  // namespace

struct Gang::Connection {
  c10::Device device;
  c10::intrusive_ptr<ProcessGroup> group;
  std::unique_ptr<c10d::Reducer> reducer = {};
};

Gang::Gang(const Launch& launch, const Model& model, uint64_t agreement) {
  const NamedTensors& parameters = model.parameters();
  const c10::Device device = parameters.front().tensor.device();
  connection_ = std::make_unique<Connection>(Connection{device, Meet(launch, device)});

  const double mine = static_cast<uint32_t>(agreement);  // Small enough for exact sums.
  if (Sum({mine})[0] != mine * launch.world_size) {
    Leave();
    throw InputError(
        "the ranks differ in their options, data, precision or checkpoint: give all the same");
  }

  std::vector<at::Tensor> in_backward_order;
  for (const NamedTensor& parameter : parameters) in_backward_order.push_back(parameter.tensor);
  std::ranges::reverse(in_backward_order);
  {
    // The same seed can give slightly different weights on different processors.
    const c10::NoGradGuard no_grad;
    c10d::broadcast_coalesced(connection_->group, in_backward_order, c10d::kDefaultBucketBytesCap);
  }
  connection_->reducer = MakeReducer(connection_->group, in_backward_order);
}

Gang::~Gang() = default;

void Gang::Backward(const at::Tensor& loss, bool exchange) {
  if (exchange) {
    connection_->reducer->prepare_for_forward();
    connection_->reducer->prepare_for_backward({});
  }
  loss.backward();
}

std::vector<double> Gang::Sum(std::vector<double> values) {
  const at::Tensor on_host = at::from_blob(values.data(), {std::ssize(values)}, at::kDouble);
  std::vector<at::Tensor> on_device = {on_host.to(connection_->device, at::kDouble,
                                                  /*non_blocking=*/false, /*copy=*/true)};
  connection_->group->allreduce(on_device)->wait();
  on_host.copy_(on_device[0]);
  return values;
}

void Gang::Leave() {
  Sum({0});
  connection_->group->shutdown();
}

std::string Gang::backend() const { return connection_->device.is_cuda() ? "NCCL" : "Gloo"; }

std::string DescribeBackends() {
  std::string description = "LibTorch " TORCH_VERSION ", Gloo";
#ifdef MUSTER_CUDA
  description += ", NCCL " + c10d::getNcclVersion();
#endif
  return description;
}

}  // namespace muster
