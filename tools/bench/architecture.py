"""The LiDAR module: its subset search against scikit-learn's, and its accuracy on the Trento trees."""

from __future__ import annotations

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

CONIFERS = ("Abies alba", "Larix decidua", "Picea abies", "Pinus cembra")
SEEDS = range(3)
# scikit-learn takes minutes over all 8,191 subsets, so only one subset in STRIDE is timed.
STRIDE = 32


def time_command(*command: object) -> dict[str, Any]:
    """Returns the JSON output of `command`, with the CPU time of its process."""
    process = subprocess.Popen([*map(str, command), "--json", "--overwrite"], stdout=subprocess.PIPE)
    stdout = b"".join(process.stdout or [])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return {**json.loads(stdout), "cpu_s": usage.ru_utime + usage.ru_stime}


def read_csv(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def write_labels(path: Path, trees: list[tuple[Path, str]]) -> Path:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("file", "species"), *trees])
    return path


def benchmark_speed(crownscape: str, trees: list[tuple[Path, str]], temporary_directory: Path) -> dict[str, Any]:
    """crownscape's time covers all of `train`: reading, features, nested validation and three exhaustive searches."""
    selected_trees = [tree for species in CONIFERS for tree in [tree for tree in trees if tree[1] == species][:10]]
    labels, table = write_labels(temporary_directory / "forty.csv", selected_trees), temporary_directory / "subsets.csv"
    training_result = time_command(
        crownscape, "architecture", "train", labels, "-o", temporary_directory / "model.json", "--subsets", table
    )
    measured = time_command(crownscape, "architecture", "features", *(file for file, _ in selected_trees))["trees"]
    species = np.array([name for _, name in selected_trees])
    subsets = [row for row in read_csv(table) if row["search"] == "internal"]
    sample, match_count, start_time = subsets[::STRIDE], 0, time.process_time()
    for subset in sample:
        names = subset["features"].split()
        rows = StandardScaler().fit_transform([[tree["internal"][name] for name in names] for tree in measured])
        correct_count = 0
        for held_out_index in range(len(rows)):
            svm = SVC(gamma="auto").fit(np.delete(rows, held_out_index, axis=0), np.delete(species, held_out_index))
            correct_count += svm.predict(rows[held_out_index : held_out_index + 1])[0] == species[held_out_index]
        match_count += int(correct_count == round(float(subset["accuracy"]) * len(rows)))
    scikit_learn_s = (time.process_time() - start_time) * len(subsets) / len(sample)
    return {
        "subsets": len(subsets),
        "crownscape_cpu_s": training_result["cpu_s"],
        "scikit_learn_cpu_s": scikit_learn_s,
        "ratio": scikit_learn_s / training_result["cpu_s"],
        "subsets_timed": len(sample),
        "same_score": match_count,
    }


def benchmark_accuracy(crownscape: str, trees: list[tuple[Path, str]], temporary_directory: Path) -> None:
    conifer_labels = write_labels(temporary_directory / "four.csv", [tree for tree in trees if tree[1] in CONIFERS])
    all_labels = write_labels(temporary_directory / "six.csv", trees)
    train_command = (crownscape, "architecture", "train", "-o", temporary_directory / "model.json")
    for labels in (conifer_labels, all_labels):
        for options in ("--features all", "--features paper", "--density 10"):
            runs = [time_command(*train_command, labels, *options.split(), "--seed", seed) for seed in SEEDS]
            metrics = {key: statistics.mean(result[key] for result in runs) for key in ("accuracy", "kappa")}
            by_seed = [round(result["accuracy"], 3) for result in runs]
            print(json.dumps({f"{labels.stem} {options}": {**metrics, "by_seed": by_seed}}), flush=True)
    result = time_command(*train_command, conifer_labels, "--features", "internal", "--paper-protocol")
    sweeps = {sweep["name"]: [sweep["accuracy"], *sweep["features"]] for sweep in result["paper_protocol"]}
    print(json.dumps({"four --paper-protocol": {**sweeps, "cpu_s": result["cpu_s"]}}), flush=True)


def main(crownscape: str, data_directory: Path) -> None:
    directory = data_directory.resolve() / "lidar/trento"
    trees = [(directory / row["file"], row["species"]) for row in read_csv(directory / "species.csv")]
    with tempfile.TemporaryDirectory() as temporary_directory:
        print(json.dumps({"subset_search": benchmark_speed(crownscape, trees, Path(temporary_directory))}), flush=True)
        benchmark_accuracy(crownscape, trees, Path(temporary_directory))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
