"""Describes machines to the stand-in NVML in tests/fakes."""

import json
import uuid

from harness import BUILD

# name, compute capability, PCI id, MiB as the driver reports them
MODELS = {
    "a100": ("NVIDIA A100-SXM4-40GB", (8, 0), 0x20B0, 40960),
    "t4": ("Tesla T4", (7, 5), 0x1EB8, 15360),
    "v100": ("Tesla V100-SXM2-16GB", (7, 0), 0x1DB1, 16384),
    "1660": ("GeForce GTX 1660", (7, 5), 0x2184, 6144),
    "1080": ("GeForce GTX 1080", (6, 1), 0x1B80, 8192),
}


def card(model, **changes):
    name, capability, pci_id, memory_mib = MODELS[model]
    # Device locks are host-wide, so no two tests may share a UUID.
    facts = {"name": name, "capability": capability, "pci_id": pci_id, "memory_mib": memory_mib}
    return {**facts, "uuid": f"GPU-{uuid.uuid4()}", **changes}


def machine(folder, *cards, **changes):
    """The environment of a process that sees these cards."""
    path = folder / "nvml.json"
    listed = [{"bus": 16 * (i + 1), **facts} for i, facts in enumerate(cards)]
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps({"driver": "550.54.15", "cuda": 12040, "cards": listed, **changes}))
    draft.replace(path)
    return {
        "FAKE_NVML": str(path),
        "LD_LIBRARY_PATH": str(BUILD / "tests" / "fakes"),
        "CUDA_VISIBLE_DEVICES": None,
        "MUSTER_AGENT_HEALTH_INTERVAL": "400ms",
    }


def mig_slice():
    return {
        "uuid": f"MIG-{uuid.uuid4()}",
        "name": "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
        "memory_mib": 4864,
    }


def plug_in(folder, bus, pci_id=0x1EB8, numa_node=-1):
    """Shows a card on the PCI bus, as the kernel does with or without a driver."""
    device = folder / "root/sys/bus/pci/devices" / f"0000:{bus:02x}:00.0"
    device.mkdir(parents=True)
    facts = {"vendor": "0x10de", "device": hex(pci_id), "class": "0x030200", "numa_node": numa_node}
    for name, value in facts.items():
        (device / name).write_text(f"{value}\n")
