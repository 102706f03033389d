"""Time the training loop of the same CNN-LSTM-attention in PyTorch, on random profiles of the same sizes.

Lagged inputs are precomputed, so PyTorch can use its fused LSTM; crownscape computes them per level in training.
"""

from __future__ import annotations

import json
import sys
import time

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, relu

LAYER_COUNT = 10


class Network(nn.Module):
    def __init__(self, columns: int, filters: int, units: int) -> None:
        super().__init__()
        self.first, self.second = nn.Conv1d(columns, filters, 3), nn.Conv1d(filters, 2 * filters, 3)
        self.shortcut, self.head = nn.Linear(columns, 2 * filters), nn.Linear(units, 3)
        self.lstm = nn.LSTM(2 * filters, units, batch_first=True)
        self.pairs = nn.Parameter(torch.zeros(LAYER_COUNT, LAYER_COUNT))
        self.below = torch.full((LAYER_COUNT, LAYER_COUNT), -torch.inf).triu(1)

    def forward(self, features: Tensor) -> Tensor:
        block = self.second(pad(relu(self.first(pad(features.mT, (2, 0)))), (2, 0))).mT
        direct_term, value, score = self.head(self.lstm(relu(block + self.shortcut(features)))[0]).unbind(-1)
        attention_weights = (score[:, None] + self.pairs + self.below).softmax(-1)
        output: Tensor = direct_term + (attention_weights * value[:, None]).sum(-1)
        return output


def time_training(sizes: dict[str, int], threads: int) -> dict[str, float]:
    torch.set_num_threads(threads)
    network = Network(sizes["columns"], sizes["filters"], sizes["units"])
    optimiser = torch.optim.AdamW(network.parameters(), 0.005, weight_decay=0.05, fused=True)
    features, validation_features = (
        torch.rand(4 * sizes[part], LAYER_COUNT, sizes["columns"]) for part in ("training", "validation")
    )
    targets = features.mean(-1)
    start_time, start_cpu_s = time.monotonic(), time.process_time()
    for _ in range(sizes["epochs"]):
        for batch in torch.randperm(len(features)).split(sizes["batch"]):
            optimiser.zero_grad()
            (network(features[batch]) - targets[batch]).square().mean().backward()
            optimiser.step()
        with torch.no_grad():
            network(validation_features)
    return {
        "threads": threads,
        "loop_s": time.monotonic() - start_time,
        "loop_cpu_s": time.process_time() - start_cpu_s,
    }


if __name__ == "__main__":
    runs = [time_training(json.loads(sys.argv[1]), threads) for threads in (1, 2)]
    print(json.dumps(min(runs, key=lambda metrics: metrics["loop_s"])))
