#include "agent/diagnosis/known_errors.h"

#include "absl/strings/match.h"

namespace muster {

constexpr KnownError kHostMemory = {
    CauseKind::kHostMemory, "ran out of host memory",
    "raise `resources.memory`, or use fewer data-loader workers or a smaller batch"};
constexpr KnownError kDiskFull = {
    CauseKind::kDiskFull, "found its disk full",
    "keep fewer checkpoints, free some space on the node, or ask for `resources.disk`"};
constexpr KnownError kDeviceAssert = {
    CauseKind::kException, "met a device-side assert",
    "look for an index out of range, such as a token id or a label that is too large; `--env "
    "CUDA_LAUNCH_BLOCKING=1` makes the traceback show where",
    true};
constexpr KnownError kLostConnection = {
    CauseKind::kPeerLost, "lost its connection to another rank",
    "see how the other ranks' logs end; if none ended first, check the network between the nodes"};

namespace {

constexpr KnownError kGpuMemory = {
    CauseKind::kGpuMemory, "ran out of GPU memory",
    "lower the batch size or the sequence length, turn on gradient checkpointing, or ask for "
    "larger cards with `resources.gpu_memory`"};
// Its own message says which of its settings would help.
constexpr KnownError kTrainerGpuMemory = {CauseKind::kGpuMemory, "ran out of GPU memory", "", true};
constexpr KnownError kTrainerHostMemory = {CauseKind::kHostMemory, "ran out of host memory", "",
                                           true};
constexpr KnownError kSharedMemory = {
    CauseKind::kHostMemory, "ran out of shared memory",
    "use fewer data-loader workers, or enlarge /dev/shm on the node"};
// PyTorch does not pass on why the write failed.
constexpr KnownError kFailedSave = {CauseKind::kDiskFull, "could not write a file in torch.save",
                                    "the disk that it saves to is most likely full, or over its "
                                    "quota; keep fewer checkpoints, free "
                                    "some space there, or ask for `resources.disk`"};
constexpr KnownError kMissingKernel = {
    CauseKind::kMissingKernel,
    "has no kernel for its GPU: PyTorch or an extension was built for other cards",
    "install a build for this GPU, or keep the job off it with `resources.arch` or `requires`"};
constexpr KnownError kNccl = {
    CauseKind::kNccl, "met an error in NCCL",
    "run it again with `--env NCCL_DEBUG=INFO`; the usual causes are a firewall or the wrong "
    "NCCL_SOCKET_IFNAME, too small a /dev/shm, and two ranks on one GPU",
    true};
constexpr KnownError kTimedOut = {
    CauseKind::kPeerLost, "gave up waiting for another rank",
    "check that every rank makes the same collective calls, and that the nodes reach each other"};

bool HasAny(std::string_view text, std::initializer_list<std::string_view> signs) {
  return std::ranges::any_of(signs, [&](auto sign) { return absl::StrContains(text, sign); });
}

// Python's locks and queues live in /dev/shm too, and their errors name no path.
bool IsAboutSharedMemory(const LoggedError& error) {
  return HasAny(error.message, {"/dev/shm", "shared memory", "'/psm_", "</torch_"}) ||
         HasAny(error.text, {"_multiprocessing.SemLock", "multiprocessing/synchronize.py",
                             "multiprocessing/shared_memory.py", "_share_fd_cpu_",
                             "_share_filename_cpu_", "_new_shared"});
}

bool FollowsDeviceAssert(const LoggedError& error, ErrorSetting setting) {
  // Not "device-side assertions", which PyTorch's advice on any CUDA error mentions.
  return HasAny(error.message, {"device-side assert triggered", "CUDA_ERROR_ASSERT"}) ||
         (setting.has_device_assert &&
          HasAny(error.message, {"CUDA", "Cuda", "cuda", "CUBLAS", "cuDNN", "CUDNN", "HIP"}));
}

const KnownError* RecognizeShortage(const LoggedError& error, bool has_gpus) {
  const std::string& message = error.message;
  if (HasAny(message, {"CUDA out of memory", "HIP out of memory", "XPU out of memory",
                       "CUDA error: out of memory", "HIP error: out of memory",
                       "Cuda failure 2 'out of memory'", "Cuda failure 'out of memory'",
                       "CUBLAS_STATUS_ALLOC_FAILED", "CUDA_ERROR_OUT_OF_MEMORY",
                       "hipErrorOutOfMemory", "UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"})) {
    return &kGpuMemory;
  }
  if (HasAny(error.headline, {"out of memory with ", "out of memory for the weights"})) {
    return has_gpus ? &kTrainerGpuMemory : &kTrainerHostMemory;
  }
  if (error.headline.starts_with("MemoryError") ||
      HasAny(message, {"DefaultCPUAllocator: ", "std::bad_alloc", "_ArrayMemoryError",
                       "[Errno 12] Cannot allocate memory"})) {
    return &kHostMemory;
  }
  if (HasAny(message, {"out of shared memory", "insufficient shared memory",
                       "unable to write to file </torch_", "unable to allocate shared memory",
                       "Error while creating shared memory segment"})) {
    return &kSharedMemory;
  }
  if (HasAny(message, {"No space left on device", "Disk quota exceeded"})) {
    return IsAboutSharedMemory(error) ? &kSharedMemory : &kDiskFull;
  }
  const bool is_failed_save =
      HasAny(message, {"PytorchStreamWriter failed writing"}) || IsUnfinishedSave(error) ||
      (HasAny(message, {"iostream error"}) && HasAny(error.text, {"torch/serialization.py"}));
  if (!is_failed_save) return nullptr;
  return IsAboutSharedMemory(error) ? &kSharedMemory : &kFailedSave;
}

const KnownError* RecognizePeersEnd(const LoggedError& error) {
  // A download can end in the same words.
  if (HasAny(error.text, {"/urllib", "/http/client.py", "/requests/", "/httpx/", "/aiohttp/",
                          "/botocore/", "/multiprocessing/connection.py", "http://", "https://"}) &&
      !HasAny(error.message, {"gloo", "NCCL", "c10d", "torch.distributed."})) {
    return nullptr;
  }
  if (HasAny(error.message,
             {"Connection reset by peer", "Connection closed by peer", "ncclRemoteError",
              "remote process exited", "Connection closed by remote peer",
              "NCCL communicator was aborted", "Connection was likely closed"}) ||
      (HasAny(error.message, {"gloo", "Gloo", "DistNetworkError"}) &&
       HasAny(error.message, {"Broken pipe", "Connection refused", "Socket closed",
                              "Socket unexpectedly closed"}))) {
    return &kLostConnection;
  }
  return HasAny(error.message,
                {"Watchdog caught collective operation timeout", "ms for recv operation",
                 "ms for send operation", "Application timeout caused pair closure",
                 "The client socket has timed out", "seconds waiting for clients",
                 "wait timeout after", "Socket Timeout", "in monitoredBarrier"})
             ? &kTimedOut
             : nullptr;
}

}  // namespace

const KnownError* Recognize(const LoggedError& error, ErrorSetting setting) {
  if (FollowsDeviceAssert(error, setting)) return &kDeviceAssert;
  if (const KnownError* shortage = RecognizeShortage(error, setting.has_gpus)) return shortage;
  if (HasAny(error.message, {"no kernel image is available", "error: invalid device function",
                             "hipErrorNoBinaryForGpu", "CUDA_ERROR_NO_BINARY_FOR_GPU"})) {
    return &kMissingKernel;
  }
  if (const KnownError* end = setting.has_peers ? RecognizePeersEnd(error) : nullptr) return end;
  return HasAny(error.message, {"NCCL error", "NCCL Error", "ncclSystemError", "ncclInternalError",
                                "ncclInvalidUsage", "ncclUnhandledCudaError"})
             ? &kNccl
             : nullptr;
}

bool IsUnfinishedSave(const LoggedError& error) {
  return HasAny(error.headline, {"inline_container.cc"}) &&
         HasAny(error.headline, {"unexpected pos"});
}

bool IsStopRequest(const LoggedError& error) {
  const std::string_view headline = error.headline;
  return HasAny(headline.substr(0, headline.find(':')),
                {"KeyboardInterrupt", "SystemExit", "SignalException", "SIGTERMException"}) ||
         HasAny(headline, {"killed by signal: Terminated", "<Signals.SIGTERM", "signal SIGTERM"});
}

}  // namespace muster
