"""What the scripts here tell a test. None of them knows of Muster."""

import hashlib
import json
import os
import signal

import torch
import torch.distributed as dist


def rank():
    return dist.get_rank() if dist.is_initialized() else 0


def tell(**facts):
    world = dist.get_world_size() if dist.is_initialized() else 1
    os.write(1, f"\nWITNESS {json.dumps({'rank': rank(), 'world': world, **facts})}\n".encode())


def pause_until_signalled():
    """Leaves the handlers alone."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer)
    tell(paused=os.getpid())
    os.read(reader, 1)
    signal.set_wakeup_fd(-1)


class Witness:
    """Watches a linear layer. With PAUSE_AT=N, the last rank waits in its Nth forward pass."""

    def __init__(self, layer):
        self.matmuls = set()
        self.passes = 0
        layer.register_forward_hook(self.see)

    def see(self, layer, inputs, output):
        if not layer.training:
            return
        self.matmuls.add(str(output.dtype))
        self.passes += 1
        is_last = not dist.is_initialized() or rank() == dist.get_world_size() - 1
        is_resumed = "MUSTER_RESUME_FROM" in os.environ
        if is_last and not is_resumed and str(self.passes) == os.environ.get("PAUSE_AT"):
            pause_until_signalled()

    def finish(self, model):
        weights = torch.cat([weight.detach().flatten() for weight in model.parameters()])
        digest = hashlib.sha256(weights.numpy().tobytes()).hexdigest()
        tell(matmuls=sorted(self.matmuls), passes=self.passes, weights=digest)
