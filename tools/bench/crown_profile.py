"""Time the crown profile module against PyTorch, and score its models on measured crowns."""

from __future__ import annotations

import json
import os
import random
import resource
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

Metrics = dict[str, Any]

SEEDS = range(5)
TRIALS = ("models", "without_cpci", "without_hcw", "papers_protocol")
# The smallest network in the paper's ranges.
NETWORK_SETTINGS = {"filters": 32, "units": 32, "batch": 64, "epochs": 50}


def time_command(*command: object) -> Metrics:
    """Returns the JSON output of `command`, with its wall and CPU time."""

    def get_child_cpu_s() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start_time, start_cpu_s = time.monotonic(), get_child_cpu_s()
    stdout = subprocess.run([str(argument) for argument in command], stdout=subprocess.PIPE, check=True).stdout
    return {**json.loads(stdout), "wall_s": time.monotonic() - start_time, "cpu_s": get_child_cpu_s() - start_cpu_s}


def write_simulated_stand(path: Path, tree_count: int, relative_heights: tuple[float, ...]) -> None:
    """Writes a stand of 830 stems per hectare, with a radius per direction at each of `relative_heights`, if any."""
    rng, side_m = random.Random(0), (12 * tree_count) ** 0.5
    lines = ["tree,x,y,height_m,crown_base_m,crown_width_m" + ",direction,rch,radius_m" * bool(relative_heights)]
    for tree in range(tree_count):
        height, position = rng.uniform(12, 26), [rng.uniform(0, side_m) for _ in "xy"]
        base, width = height * rng.uniform(0.4, 0.6), height * rng.uniform(0.15, 0.25)
        tree_columns = f"{tree}," + ",".join(f"{size:.2f}" for size in (*position, height, base, width))
        radii = [
            (side, relative_height, relative_height ** (height / 30) * rng.uniform(0.4, 0.6))
            for side in "NESW"
            for relative_height in relative_heights
        ]
        lines += [
            f"{tree_columns},{side},{relative_height},{fraction * width:.2f}"
            for side, relative_height, fraction in radii
        ] or [tree_columns]
    path.write_text("\n".join(lines))


def benchmark_speed(crownscape: str, directory: Path) -> Metrics:
    def run_subcommand(*arguments: object) -> Metrics:
        return time_command(crownscape, "crown-profile", *arguments, "--threads", 2, "--json")

    write_simulated_stand(directory / "field.csv", 600, (0.25, 0.5, 0.75, 1))
    write_simulated_stand(directory / "stems.csv", 100_000, ())
    options = [
        f"--{name}={value}" for name, value in (NETWORK_SETTINGS | {"patience": NETWORK_SETTINGS["epochs"]}).items()
    ]
    options += ["--quick", "--models=cnn-lstm-attention"]
    training_result = run_subcommand("train", directory / "field.csv", "-o", directory / "network.json", *options)
    sizes = NETWORK_SETTINGS | training_result["trees"] | {"columns": 1 + len(training_result["features"])}
    pytorch_result = time_command(
        os.environ["TORCH_PYTHON"], Path(__file__).with_name("crown_profile_torch.py"), json.dumps(sizes)
    )
    predicted = run_subcommand("predict", directory / "stems.csv", "-o", directory / "profiles.csv")
    return {
        "train": {key: training_result[key] for key in ("wall_s", "cpu_s")},
        "pytorch": pytorch_result,
        "ratio": pytorch_result["loop_s"] / training_result["wall_s"],
        "cpu_ratio": pytorch_result["loop_cpu_s"] / training_result["cpu_s"],
        "predict": {key: predicted[key] for key in ("trees", "wall_s", "cpu_s")},
    }


def benchmark_accuracy(crownscape: str, data_directory: Path, directory: Path) -> Metrics:
    """Test metrics averaged over SEEDS, for each model kind and for the model with the lowest validation RMSE."""
    clouds = [
        cloud for name in ("canada", "trento") for cloud in sorted((data_directory / "lidar" / name).glob("*.laz"))
    ]
    table, base_command = directory / "measured.csv", (crownscape, "crown-profile", "--json", "--overwrite")
    measured = time_command(*base_command, "measure", *clouds, "-o", table)
    runs = [
        time_command(*base_command, "train", table, "-o", directory / "model.json", "--seed", seed) for seed in SEEDS
    ]
    metrics: Metrics = {"trees": measured["trees"], "cpu_s": sum(result["cpu_s"] for result in runs)}
    for trial in TRIALS:
        results_by_model = {model_kind: [result[trial][model_kind] for result in runs] for model_kind in runs[0][trial]}
        results_by_model["chosen"] = [
            min(result[trial].values(), key=lambda model: model["validation"]["rmse_m"]) for result in runs
        ]
        metrics[trial] = {
            model_kind: {
                name: round(statistics.mean(model["test"][name] for model in models), 3) for name in runs[0]["test"]
            }
            for model_kind, models in results_by_model.items()
        }
    metrics["chosen"] = [result["chosen"] for result in runs]
    metrics["gains"] = [1 - result["test"]["rmse_m"] / result["models"]["mean"]["test"]["rmse_m"] for result in runs]
    return metrics


def main(crownscape: str, data_directory: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps({"crown_profile_speed": benchmark_speed(crownscape, Path(temporary_directory))}), flush=True)
        print(
            json.dumps(
                {"crown_profile_accuracy": benchmark_accuracy(crownscape, data_directory, Path(temporary_directory))}
            ),
            flush=True,
        )
