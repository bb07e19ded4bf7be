"""Follows a model's buffers, and notices when anything but the optimizer changes its weights."""

from __future__ import annotations

import ctypes
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from . import Doubt

# Larger buffers are masks and tables, which are only checked to stay as they are.
_MOST_CARRIED_VALUES = 1 << 14
_VALUES_SAMPLED = 8


def _as_bytes(tensor: Any) -> Any:
    return tensor.detach().reshape(-1).contiguous().view(sys.modules["torch"].uint8)


def bytes_of(tensor: Any) -> bytes:
    """It waits for a GPU."""
    values = tensor.detach().to("cpu").contiguous()
    return ctypes.string_at(values.data_ptr(), values.numel() * values.element_size())


def from_bytes(data: bytes) -> Any:
    torch = sys.modules["torch"]
    if not data:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def sample_of(tensor: Any) -> Any:
    """A view of a few values from its middle, as bytes."""
    stored = 1 + sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))  # noqa: B905
    count = min(stored, _VALUES_SAMPLED) if tensor.numel() else 0
    start = tensor.storage_offset() + (stored - count) // 2 if count else 0
    return _as_bytes(tensor.detach().as_strided((count,), (1,), start))


def _state_tensors(optimizer: Any) -> Iterator[tuple[int, Any]]:
    weights = (weight for group in optimizer.param_groups for weight in group["params"])
    for number, weight in enumerate(weights):
        for value in optimizer.state.get(weight, {}).values():
            if sys.modules["torch"].is_tensor(value) and not value.is_sparse:
                yield number, value


def digest_of_state(optimizer: Any) -> int:
    """It differs between ranks that each hold a share of it."""
    samples = [(number, bytes_of(sample_of(value))) for number, value in _state_tensors(optimizer)]
    return zlib.crc32(repr(samples).encode())


class Tensors:
    def __init__(self, model: Any) -> None:
        self._weights = list(model.parameters())
        self._small: list[tuple[dict[str, Any], str]] = []
        self._large: list[tuple[dict[str, Any], str]] = []
        for module in model.modules():
            for name, buffer in module._buffers.items():
                is_small = buffer is None or buffer.numel() <= _MOST_CARRIED_VALUES
                (self._small if is_small else self._large).append((module._buffers, name))
        self._layout = self._small_layout()
        self._trained = [weight.requires_grad for weight in self._weights]
        self._addresses: list[int] = []
        self._views: list[Any] = []
        self._sample: Any = None
        self._version = 0

    def _small_buffers(self) -> list[Any]:
        return [owner[name] for owner, name in self._small if owner[name] is not None]

    def _small_layout(self) -> list[Any]:
        return [(buffer.shape, buffer.dtype) for buffer in self._small_buffers()]

    def _take_sample(self) -> tuple[Any, int]:
        """Values as well as versions, since a write through `.data` counts as no new version."""
        torch = sys.modules["torch"]
        addresses = [weight.data_ptr() for weight in self._weights]
        if addresses != self._addresses:
            self._addresses, self._views = addresses, [sample_of(each) for each in self._weights]
        sums = [
            _as_bytes(owner[name]).sum(0, keepdim=True, dtype=torch.uint8)
            for owner, name in self._large
        ]
        return torch.cat(self._views + sums), sum(weight._version for weight in self._weights)

    def note_update(self) -> None:
        """It does not wait for a GPU."""
        self._sample, self._version = self._take_sample()

    def check(self) -> int:
        """Returns a digest of the weights. It waits for all that the GPU has been given."""
        sample, version = self._take_sample()
        values = bytes_of(sample)
        if version != self._version or values != bytes_of(self._sample):
            raise Doubt("weights or large buffers change outside the optimizer's step")
        if [weight.requires_grad for weight in self._weights] != self._trained:
            raise Doubt("the script freezes or thaws weights as it trains")
        return zlib.crc32(values)

    def check_finite(self, optimizer: Any) -> None:
        torch = sys.modules["torch"]
        trained = [weight for weight in self._weights if weight.requires_grad]
        for tensor in trained + [value for _, value in _state_tensors(optimizer)]:
            is_checked = tensor.is_floating_point() and tensor.numel() > 0
            if is_checked and not torch.stack(tuple(tensor.detach().aminmax())).isfinite().all():
                raise Doubt("the weights or the optimizer's state are not finite")

    def buffers(self) -> bytes:
        if self._small_layout() != self._layout:
            raise Doubt("a buffer of the model changes its shape or type")
        buffers = [_as_bytes(buffer) for buffer in self._small_buffers()]
        return bytes_of(sys.modules["torch"].cat(buffers)) if buffers else b""

    def set_buffers(self, data: bytes) -> None:
        if len(data) != len(self.buffers()):
            return  # Its precision has changed, and the checkpoint's own are near enough.
        start = 0
        for buffer in self._small_buffers():
            end = start + buffer.numel() * buffer.element_size()
            if end > start:
                buffer.data.copy_(from_bytes(data[start:end]).view(buffer.dtype).view(buffer.shape))
            start = end
