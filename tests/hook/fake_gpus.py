"""Turns a CPU build of torch into one with a GPU, by replacing what it asks of its C++ half."""

from types import SimpleNamespace

import torch

runtime_calls = []


def _counter(count):
    return lambda: runtime_calls.append("count") or count


def _without_gpus():
    for name in ("_cuda_getDeviceCount", "_xpu_getDeviceCount"):
        vars(torch._C).pop(name, None)
    torch.version.cuda = torch.version.hip = None


def cpu():
    _without_gpus()


def cuda(major=7, count=1):
    _without_gpus()
    torch.version.cuda = "12.9"
    torch._C._cuda_getDeviceCount = _counter(count)
    torch._C._cuda_getDevice = lambda: 0
    torch.cuda._lazy_init = lambda: runtime_calls.append("start")
    torch.cuda._device_count_nvml = lambda: count
    torch.cuda._get_device_properties = lambda device: SimpleNamespace(major=major, minor=0)
    torch.cuda._check_bf16_tensor_supported = lambda device: True


def rocm():
    cuda()
    torch.version.cuda, torch.version.hip = None, "6.4"


def xpu(count=1):
    _without_gpus()
    torch._C._has_xpu = True
    torch._C._xpu_getDeviceCount = _counter(count)
    torch.xpu.device_count.cache_clear()
    torch.xpu.get_device_properties = lambda: SimpleNamespace(has_bfloat16_conversions=False)
