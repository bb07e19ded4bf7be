"""Finds out whether the gradients of one backward pass are too small for fp16."""

from __future__ import annotations

from typing import Any

# Below this, fp16 has fewer digits left than bf16 has.
_FAINT = 2.0**-17
_SAMPLE = 4096


class Gradients:
    """Samples what passes between the nodes of a loss's graph. Make it before the pass."""

    def __init__(self, torch: Any, loss: Any) -> None:
        self._half = torch.float16
        self._samples: list[Any] = []
        self._handles = []
        seen, waiting = set(), [loss.grad_fn]
        while waiting:
            node = waiting.pop()
            if node is not None and node not in seen and hasattr(node, "register_prehook"):
                seen.add(node)
                self._handles.append(node.register_prehook(self._sample))
                waiting += [earlier for earlier, _ in node.next_functions]

    def _sample(self, gradients: Any) -> None:
        for each in gradients:
            is_plain = type(each).__name__ == "Tensor" and not each.is_sparse
            if is_plain and each.dtype is self._half and each.is_contiguous():
                self._samples.append(each.detach().view(-1)[:: each.numel() // _SAMPLE + 1].abs())

    def have_underflowed(self) -> bool:
        """Zeros say nothing, since masks and ReLUs make them too, unless there is nothing else."""
        for handle in self._handles:
            handle.remove()
        clear = sum(int((~(sample < _FAINT)).sum()) for sample in self._samples)
        faint = sum(int((sample != 0).sum()) for sample in self._samples) - clear
        return bool(self._samples) and faint >= clear
