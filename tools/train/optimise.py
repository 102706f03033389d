"""The training loop that the networks share: AdamW, a cosine schedule, weight averaging, checkpoints."""

from __future__ import annotations

import math
import time
from argparse import Namespace
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHECKPOINT_SECONDS = 30 if DEVICE == "cuda" else 120
WARM_UP_STEPS = 60


def train_network(
    net: nn.Module,
    generate_losses: Callable[[range], Iterable[Tensor]],
    options: Namespace,
    checkpoint: Path,
    format_metrics: Callable[[], str] = str,
) -> None:
    """Train `net` in place on the loss of each step, resuming from `checkpoint`; it ends with averaged weights."""
    steps, learning_rate = options.steps, options.rate
    net.to(DEVICE, memory_format=torch.channels_last)
    average = AveragedModel(net, multi_avg_fn=get_ema_multi_avg_fn(1 - 25 / max(steps, 25)), use_buffers=True)
    optimiser = torch.optim.AdamW(net.parameters(), learning_rate, weight_decay=0.05, fused=True)
    components = {"net": net, "average": average, "optimiser": optimiser}
    completed_steps = 0
    checkpoint.parent.mkdir(parents=True, exist_ok=True)
    if checkpoint.exists():
        state = torch.load(checkpoint, map_location=DEVICE)
        completed_steps = state["step"]
        for name, component in components.items():
            component.load_state_dict(state[name])

    remaining_steps, recent_losses, last_save_time = range(completed_steps + 1, steps + 1), [], time.monotonic()
    loss_iterator = iter(generate_losses(remaining_steps))
    net.train()
    start_time = time.monotonic()
    for step in remaining_steps:
        progress = min(max(step / steps, (time.monotonic() - start_time) / 60 / options.minutes), 1)
        optimiser.param_groups[0]["lr"] = learning_rate * min(
            step / WARM_UP_STEPS, 0.51 + math.cos(math.pi * progress) / 2
        )
        with torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda"):
            loss = next(loss_iterator)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(net.parameters(), 5)
        optimiser.step()
        average.update_parameters(net)
        recent_losses.append(loss.detach())
        if time.monotonic() - last_save_time > CHECKPOINT_SECONDS or progress == 1:
            temporary_path = checkpoint.with_suffix(".partial")
            torch.save(
                {name: component.state_dict() for name, component in components.items()} | {"step": step},
                temporary_path,
            )
            temporary_path.replace(checkpoint)
            net.eval()
            print(f"step {step}/{steps} loss {torch.stack(recent_losses).mean():.3f} {format_metrics()}", flush=True)
            net.train()
            recent_losses, last_save_time = [], time.monotonic()
        if progress == 1:
            break
    net.load_state_dict(average.module.state_dict())
    net.eval()
