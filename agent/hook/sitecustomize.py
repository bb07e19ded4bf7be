"""Python runs this as each of a job's processes starts. It waits for torch, and loads no file.

The hook runs in users' environments, so it keeps to Python 3.8 and the standard library.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_DUMP_SIGNAL = 58  # A real-time one. The agent sends it only where it finds the file below.

_MASKS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")

# When one of these has been imported, the functions of _muster_hook beside it are called with it.
_PATCHES = {
    "torch": ["guard.install", "ranks.install", "copies.install"],
    "torch.nn.parallel.distributed": ["pace.install"],
    "torch.distributed.rendezvous": ["rendezvous.patch"],
    "torch.distributed.fsdp.sharded_grad_scaler": ["overflow.patch_sharded_scaler"],
    "torch.distributed.launcher.api": ["launchers.patch_torchrun"],
    "accelerate.accelerator": ["settings.patch_accelerator", "ranks.patch_accelerator"],
    "accelerate.commands.launch": ["launchers.patch_accelerate"],
    "deepspeed.launcher.runner": ["launchers.patch_deepspeed"],
    "transformers.modeling_utils": ["weights.patch_loading", "ranks.patch_loading"],
    "transformers.training_args": [
        "settings.patch_training_arguments",
        "trainers.patch_training_arguments",
    ],
    "transformers.trainer": ["trainers.patch_huggingface", "best_model.patch_huggingface"],
}
for _package in ("lightning.pytorch", "pytorch_lightning"):
    _PATCHES[_package] = [
        "settings.patch_lightning",
        "best_model.patch_lightning",
        "trainers.patch_lightning",
    ]
if os.environ.get("MUSTER_LAUNCH_SOURCE", "named") != "named":
    for _package in ("jax", "tensorflow", "paddle", "mxnet"):
        _PATCHES[_package] = ["copies.watch_library"]
    for _package in ("xgboost", "lightgbm", "catboost", "cupy", "onnxruntime"):
        _PATCHES[_package] = ["copies.install"]
if os.environ.get("MUSTER_SIMULATED"):
    _PATCHES["torch"].insert(0, "simulated_cuda.install")
    _PATCHES["transformers.utils.import_utils"] = ["simulation.patch_transformers_checks"]
    _PATCHES["accelerate.utils.imports"] = ["simulation.patch_accelerate_check"]
    _PATCHES["accelerate.accelerator"].insert(0, "simulation.patch_accelerator")
    _PATCHES["lightning.pytorch.trainer"] = ["simulation.patch_lightning"]
    _PATCHES["pytorch_lightning.trainer"] = ["simulation.patch_lightning"]


def _patch(module: "Any") -> None:
    if module.__name__ not in _PATCHES:
        return
    if "_muster_hook" not in sys.modules:
        sys.path.insert(0, _FOLDER)  # The script may have replaced the path.
        try:
            __import__("_muster_hook")
        except ImportError:
            return  # The attempt is over, and its files have gone.
        finally:
            sys.path.remove(_FOLDER)
    for patch in _PATCHES.pop(module.__name__):
        sys.modules["_muster_hook"].apply(patch, module)


class MusterFinder:
    """Finds nothing itself, but learns when the modules that the others find have run."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _PATCHES:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = (
                finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            )
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)
                return spec
        return None

    def offer_stacks(self, events: str) -> None:
        """For a standby's fork, which belongs to another attempt."""
        _offer_stacks(events)


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _patch(module)

    def get_code(self, name: str) -> "Any":
        """`python -m` asks for this, and would run a launcher that nobody has patched."""
        if any(patch.startswith("launchers.") for patch in _PATCHES.get(name, ())):
            return compile(f"from {name} import main; main()", name, "exec")
        return self._loader.get_code(name)


def _offer_stacks(events: str) -> None:
    """For when the job hangs. The agent reads the deleted file through /proc."""
    path = os.path.join(os.path.dirname(events), f".muster-stacks-{os.getpid()}")
    try:
        import faulthandler

        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.unlink(path)
        faulthandler.register(_DUMP_SIGNAL, file)
    except (ImportError, OSError, RuntimeError, ValueError):
        pass


def _record_reads() -> None:
    """Notes who asks for which variable, which tells ranks that divide the work from copies."""
    environ: Any = type(os.environ)
    read = environ.__getitem__
    environ.muster_reads = reads = {}

    def __getitem__(self: "Any", name: "Any") -> "Any":
        value = read(self, name)
        frame: Any = sys._getframe().f_back
        while frame and frame.f_code.co_name in ("get", "getenv", "__getitem__") and frame.f_back:
            if frame.f_globals.get("__name__") not in (
                "os",
                "collections.abc",
                "_muster_standby.watch",
            ):
                break
            frame = frame.f_back
        if frame and self is os.environ:
            module = frame.f_globals.get("__name__", "")
            reads[name, module, frame.f_code.co_filename, frame.f_lineno] = value
        return value

    environ.__getitem__ = __getitem__
    environ.muster_stop_recording = staticmethod(lambda: setattr(environ, "__getitem__", read))


def _confine_masks() -> None:
    """preload/masks.cc does so too, unless a wrapper has replaced LD_PRELOAD."""
    environ: Any = type(os.environ)
    write = environ.__setitem__

    def __setitem__(self: "Any", name: "Any", value: "Any") -> None:
        if name in _MASKS and isinstance(value, str) and f"MUSTER_OWN_{name}" in self:
            import ctypes

            confine = ctypes.CDLL(os.path.join(_FOLDER, "preload.so")).muster_confine_mask
            confine.restype = ctypes.c_char_p
            value = os.fsdecode(confine(os.fsencode(name), os.fsencode(value)))
            write(self, f"MUSTER_SET_{name}", value)
        write(self, name, value)

    environ.__setitem__ = __setitem__
    for name in _MASKS:
        own = os.environ.get(f"MUSTER_OWN_{name}")
        if own is not None and os.environ.get(name) != os.environ.get(f"MUSTER_SET_{name}", own):
            os.environ[name] = os.environ.get(name, own.split(";")[0])


def _run_hidden_sitecustomize() -> None:
    """Imports the one that Python would have found without this folder, and leaves it in place."""
    own = sys.modules.pop("sitecustomize")
    places = [(i, entry) for i, entry in enumerate(sys.path) if os.path.abspath(entry) == _FOLDER]
    for _, entry in places:
        sys.path.remove(entry)
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", own)
        for index, entry in places:
            sys.path.insert(index, entry)


# A private run inside a job has two hooks on its path.
if not any(type(finder).__name__ == "MusterFinder" for finder in sys.meta_path):
    sys.meta_path.insert(0, MusterFinder())
    if os.environ.get("MUSTER_EVENTS"):
        _offer_stacks(os.environ["MUSTER_EVENTS"])
        _confine_masks()
    if os.environ.get("MUSTER_LAUNCH_SOURCE", "named") != "named":
        _record_reads()
# Where Python has not found this file by itself, preload/python.cc runs it under another name.
if __name__ == "sitecustomize":
    _run_hidden_sitecustomize()
