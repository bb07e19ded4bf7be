"""LoRA with transformers and PEFT, tuned as far as they go; trainer.py starts it under torchrun.

A bare loop without Trainer's overhead: frozen weights in the precision of the run, examples packed
by best fit, SDPA, fused AdamW, and gradients exchanged in 16 bits, once a step.
"""

import argparse
import contextlib
import json
import os
import random
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from torch import distributed
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

TYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
NO_TARGET = -100
GPU_CONTEXT_BYTES = 500 * 2**20  # As the trainer counts it.


def emit(**event: object) -> None:
    if os.environ["RANK"] == "0":
        with open(os.environ["MUSTER_EVENTS"], "a") as events:
            print(json.dumps(event), file=events)


def packed_rows(options: argparse.Namespace) -> list[list[list[int]]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    texts = [json.loads(line)["text"] for line in Path(options.data).read_text().splitlines()]
    examples = [[*tokens, tokenizer.eos_token_id] for tokens in tokenizer(texts)["input_ids"]]
    rows: list[list[list[int]]] = []
    room: list[int] = []
    for example in sorted(examples, key=len, reverse=True):
        needed = len(example) - 1
        fits = [row for row in range(len(rows)) if room[row] >= needed]
        best = min(fits, key=room.__getitem__, default=len(rows))
        if best == len(rows):
            rows.append([])
            room.append(options.sequence_length)
        rows[best].append(example)
        room[best] -= needed
    random.Random(1).shuffle(rows)
    return rows


def tensors_of(rows: list[list[list[int]]], length: int, device: Any) -> dict[str, Any]:
    """transformers keeps examples apart wherever the positions start again."""
    columns: dict[str, list[list[int]]] = {"input_ids": [], "position_ids": [], "labels": []}
    for row in rows:
        padding = length - sum(len(example) - 1 for example in row)
        columns["input_ids"].append([t for e in row for t in e[:-1]] + [0] * padding)
        columns["labels"].append([t for e in row for t in e[1:]] + [NO_TARGET] * padding)
        positions = [i for e in row for i in range(len(e) - 1)]
        columns["position_ids"].append([*positions, *range(padding)])
    batch = {name: torch.tensor(values, device=device) for name, values in columns.items()}
    return batch | {"shift_labels": batch["labels"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag in ("--model", "--data"):
        parser.add_argument(flag, required=True)
    for flag in ("--steps", "--batch-size", "--micro-batch-size", "--sequence-length"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device(os.environ["MUSTER_DEVICE"])
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dtype = TYPES[os.environ["MUSTER_PRECISION"]]
    rows = packed_rows(options)

    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model, dtype=dtype, attn_implementation="sdpa"
    )
    lora = peft.LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, lora).to(device).train()
    # Else PEFT widens each adapter's input to fp32, only for autocast to narrow it again.
    for module in model.modules():
        if hasattr(module, "cast_input_dtype_enabled"):
            module.cast_input_dtype_enabled = False
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, 2e-4, betas=(0.9, 0.95), weight_decay=0, fused=True)
    scaler = torch.amp.GradScaler(device.type, enabled=dtype == torch.float16)
    if options.compile:
        # Block by block, so that one graph serves all: the whole model takes many minutes.
        base = model.get_base_model()
        for block in base.model.layers:
            block.compile()
        base.loss_function = torch.compile(base.loss_function)
    if ranks > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        model = torch.nn.parallel.DistributedDataParallel(
            model, gradient_as_bucket_view=True, broadcast_buffers=False, init_sync=False
        )
        if dtype != torch.float32:
            # The hook for bf16 insists on NCCL, which it tells by the function's name.
            model.register_comm_hook(
                None, lambda group, bucket: default_hooks._compress_hook(dtype, group, bucket)
            )

    emit(precision=os.environ["MUSTER_PRECISION"])
    for step in range(options.steps):
        batch = rows[step * options.batch_size :][: options.batch_size]
        tokens = sum(len(example) - 1 for row in batch for example in row)
        mine = batch[rank::ranks]
        for first in range(0, len(mine), options.micro_batch_size):
            end = first + options.micro_batch_size
            inputs = tensors_of(mine[first:end], options.sequence_length, device)
            with model.no_sync() if ranks > 1 and end < len(mine) else contextlib.nullcontext():
                with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                    loss = model(**inputs, use_cache=False).loss
                scaler.scale(loss * options.micro_batch_size / len(mine)).backward()
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, 1)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        emit(step=step + 1, loss=loss.item(), tokens=tokens)

    if device.type == "cuda":
        emit(peak_memory_bytes=torch.cuda.max_memory_reserved() + GPU_CONTEXT_BYTES)
    else:
        peak = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
        emit(peak_memory_bytes=int(peak) * 1024)
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    torch.manual_seed(1)  # The ranks draw the same adapter, and so need not exchange it.
    main()
