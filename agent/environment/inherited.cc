#include "agent/environment/inherited.h"

#include <algorithm>
#include <span>

namespace muster {
namespace {

// A final star stands for any ending.
constexpr std::string_view kMachineVariables[] = {"ATEN_*",
                                                  "CONDA_*",
                                                  "CUDA_*",
                                                  "DNNL_*",
                                                  "FI_*",
                                                  "GLOO_*",
                                                  "HF_HOME",
                                                  "HF_ENDPOINT",
                                                  "HF_HUB_CACHE",
                                                  "HF_HUB_DISABLE_*",
                                                  "HF_HUB_DOWNLOAD_TIMEOUT",
                                                  "HF_HUB_ETAG_TIMEOUT",
                                                  "HF_HUB_OFFLINE",
                                                  "PIP_CERT",
                                                  "REQUESTS_CA_BUNDLE",
                                                  "CURL_CA_BUNDLE",
                                                  "HOME",
                                                  "HSA_*",
                                                  "HTTP_PROXY",
                                                  "HTTPS_PROXY",
                                                  "LANG",
                                                  "LC_*",
                                                  "LD_LIBRARY_PATH",
                                                  "LOGNAME",
                                                  "MKL_*",
                                                  "NCCL_*",
                                                  "NO_PROXY",
                                                  "NVIDIA_*",
                                                  "OMP_*",
                                                  "ONEDNN_*",
                                                  "PATH",
                                                  "PYTHON*",
                                                  "PYTORCH_*",
                                                  "ROCM_*",
                                                  "SHELL",
                                                  "SSL_CERT_*",
                                                  "TMPDIR",
                                                  "TORCH_*",
                                                  "TZ",
                                                  "UCX_*",
                                                  "USER",
                                                  "VIRTUAL_ENV",
                                                  "XDG_*",
                                                  "ZE_*",
                                                  "http_proxy",
                                                  "https_proxy",
                                                  "no_proxy"};

// Left by whatever started the agent, these would be taken for facts about the job.
constexpr std::string_view kLauncherVariables[] = {"ACCELERATE_USE_CPU",
                                                   "GROUP_RANK",
                                                   "LOCAL_RANK",
                                                   "LOCAL_WORLD_SIZE",
                                                   "LT_CLI_USED",
                                                   "MASTER_ADDR",
                                                   "MASTER_PORT",
                                                   "MUSTER_*",
                                                   "NODE_RANK",
                                                   "OMPI_*",
                                                   "PET_*",
                                                   "PMI_*",
                                                   "PMIX_*",
                                                   "RANK",
                                                   "TORCHELASTIC_*",
                                                   "WORLD_SIZE"};

// These describe the network; the rest would point at files that an image lacks.
constexpr std::string_view kContainerVariables[] = {
    "FI_*",     "GLOO_*", "HF_ENDPOINT", "HTTP_PROXY", "HTTPS_PROXY", "NCCL_*",
    "NO_PROXY", "TZ",     "UCX_*",       "http_proxy", "https_proxy", "no_proxy"};

bool MatchesAny(std::string_view name, std::span<const std::string_view> patterns) {
  return std::ranges::any_of(patterns, [&](std::string_view pattern) {
    return pattern.ends_with('*') ? name.starts_with(pattern.substr(0, pattern.size() - 1))
                                  : name == pattern;
  });
}

}  // namespace

Environment InheritableEnvironment(Environment agents, bool everything) {
  std::erase_if(agents, [&](const auto& variable) {
    return MatchesAny(variable.first, kLauncherVariables) ||
           !(everything || MatchesAny(variable.first, kMachineVariables));
  });
  agents.try_emplace("PATH", "/usr/local/bin:/usr/bin:/bin");
  return agents;
}

Environment ForContainer(Environment inherited) {
  std::erase_if(inherited, [](const auto& variable) {
    return !MatchesAny(variable.first, kContainerVariables);
  });
  return inherited;
}

}  // namespace muster
