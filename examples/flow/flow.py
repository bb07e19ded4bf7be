"""Learns to draw "a red bar at the top" and the like, from generated pictures and a text encoder.

The loop has no loss scaling, so on a GPU it needs bf16's range.
"""

import argparse
import itertools
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from transformers import AutoModel, AutoTokenizer

SIZE, PATCH, WIDTH = 8, 2, 64
COLOURS = ["red", "green", "blue"]
PLACES = ["top", "bottom", "left", "right"]


def draw(colour: str, place: str) -> Any:
    picture = -torch.ones(3, SIZE, SIZE)
    canvas = picture if place in ("top", "bottom") else picture.transpose(1, 2)
    canvas[COLOURS.index(colour), slice(3) if place in ("top", "left") else slice(-3, None)] = 1
    return picture


@torch.no_grad()
def embed(name: str, captions: list[str]) -> Any:
    tokens = AutoTokenizer.from_pretrained(name)(captions, padding=True, return_tensors="pt")
    states = AutoModel.from_pretrained(name)(**tokens).last_hidden_state
    pooled = (states * tokens.attention_mask[..., None]).sum(1)
    return (pooled - pooled.mean(0)) / pooled.std(0)


class Block(nn.Module):
    """A transformer block whose norms are steered by the time and the caption."""

    def __init__(self) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 4, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )
        self.steer = nn.Linear(WIDTH, 4 * WIDTH)

    def forward(self, x: Any, condition: Any) -> Any:
        scale, shift, mlp_scale, mlp_shift = self.steer(condition)[:, None].chunk(4, -1)
        normed = nn.functional.layer_norm(x, [WIDTH]) * (1 + scale) + shift
        x = x + self.attention(normed, normed, normed, need_weights=False)[0]
        return x + self.mlp(nn.functional.layer_norm(x, [WIDTH]) * (1 + mlp_scale) + mlp_shift)


class DiffusionTransformer(nn.Module):
    """Predicts the velocity from noise, at time 0, towards a picture, at time 1."""

    def __init__(self, text_width: int) -> None:
        super().__init__()
        self.patch_in, self.patch_out = (
            nn.Linear(3 * PATCH**2, WIDTH),
            nn.Linear(WIDTH, 3 * PATCH**2),
        )
        self.positions = nn.Parameter(torch.randn((SIZE // PATCH) ** 2, WIDTH))
        self.time_in, self.text_in = nn.Linear(1, WIDTH), nn.Linear(text_width, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(2))

    def forward(self, pictures: Any, time: Any, text: Any) -> Any:
        patches = nn.functional.pixel_unshuffle(pictures, PATCH)
        x = self.patch_in(patches.flatten(2).mT) + self.positions
        condition = nn.functional.silu(self.time_in(time.view(-1, 1)) + self.text_in(text))
        for block in self.blocks:
            x = block(x, condition)
        return nn.functional.pixel_shuffle(self.patch_out(x).mT.reshape(patches.shape), PATCH)


@torch.no_grad()
def sample(model: Any, text: Any, steps: int = 10) -> Any:
    pictures = torch.randn(len(text), 3, SIZE, SIZE, device=text.device)
    for step in range(steps):
        pictures += model(pictures, text.new_full([len(text)], step / steps), text) / steps
    return pictures.clamp(-1, 1)


def report(**numbers: float) -> None:
    with open(os.environ.get("MUSTER_EVENTS", os.devnull), "a") as events:
        print(json.dumps(numbers), file=events)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text-encoder", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    kind, is_bf16 = os.environ["MUSTER_DEVICE"], os.environ["MUSTER_PRECISION"] == "bf16"
    if kind != "cpu" and not is_bf16:
        sys.exit("this model needs bf16 on a GPU; ask for `precision: bf16`")
    device = torch.device("cpu" if kind == "cpu" else f"{kind}:{os.environ['LOCAL_RANK']}")
    torch.get_device_module(device).set_device(device)
    dist.init_process_group(dist.get_default_backend_for_device(device))
    torch.manual_seed(dist.get_rank())

    subjects = list(itertools.product(COLOURS, PLACES))
    pictures = torch.stack([draw(*subject) for subject in subjects]).to(device)
    captions = [f"a {colour} bar at the {place}" for colour, place in subjects]
    text = embed(options.text_encoder, captions).to(device)
    model = nn.parallel.DistributedDataParallel(DiffusionTransformer(text.shape[1]).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    for step in range(1, options.steps + 1):
        noise, time = torch.randn_like(pictures), torch.rand_like(pictures[:, :1, :1, :1])
        with torch.autocast(kind, torch.bfloat16, enabled=is_bf16):
            velocity = model(noise.lerp(pictures, time), time, text)
        loss = nn.functional.mse_loss(velocity.float(), pictures - noise)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 20 == 0 and dist.get_rank() == 0:
            report(step=step, total_steps=options.steps, loss=loss.item())

    if dist.get_rank() == 0:
        samples = sample(model.module, text)
        nearest = torch.cdist(samples.flatten(1), pictures.flatten(1)).argmin(1).tolist()
        right = sum(found == asked for asked, found in enumerate(nearest))
        print(f"trained in {velocity.dtype}; {right} of {len(captions)} samples fit their caption")
        results = Path(os.environ["MUSTER_OUTPUT_DIR"])
        torch.save(model.module.state_dict(), results / "model.pt")
        strip = (127.5 * (1 + torch.cat(list(samples), 2))).byte().permute(1, 2, 0)
        header = b"P6 %d %d 255\n" % (strip.shape[1], SIZE)
        (results / "samples.ppm").write_bytes(header + bytes(strip.flatten().tolist()))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
