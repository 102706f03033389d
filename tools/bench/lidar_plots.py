"""Scores the trees that `import` detects in LiDAR plots against reference trees."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import Delaunay

from architecture import read_csv, time_command

# Columns: east, north and height. An unmeasured height is NaN.
TreeArray = np.ndarray[Any, np.dtype[np.float64]]


def detect_trees(crownscape: str, cloud: Path, *options: str) -> TreeArray:
    with tempfile.TemporaryDirectory() as scene:
        time_command(crownscape, "import", cloud, "-o", scene, *options)
        return np.array(
            [[float(row[key]) for key in ("x", "y", "height_m")] for row in read_csv(Path(scene, "trees.csv"))]
        )


def score_detections(plots: list[tuple[TreeArray, TreeArray]]) -> dict[str, float]:
    """Matches apexes, nearest first, within 1.5 m + 10% of the height. False positives count only inside the plot."""
    heights, matched, errors, false_positive_count = [], [], [], 0
    for reference, trees in plots:
        offsets = np.nan_to_num(trees[None] - reference[:, None])
        relative_distances = np.linalg.norm(offsets, axis=2) / (1.5 + 0.1 * trees[:, 2])
        pairs: dict[int, int] = {}
        for stem, tree in sorted(
            np.argwhere(relative_distances < 1).tolist(), key=lambda pair: relative_distances[tuple(pair)]
        ):
            if stem not in pairs and tree not in pairs.values():
                pairs[stem] = tree
        is_inside_plot = Delaunay(reference[:, :2]).find_simplex(trees[:, :2]) >= 0
        false_positive_count += len(set(np.flatnonzero(is_inside_plot).tolist()) - set(pairs.values()))
        heights += list(reference[:, 2])
        matched += [stem in pairs for stem in range(len(reference))]
        errors += [trees[tree, 2] - reference[stem, 2] for stem, tree in pairs.items()]
    metrics = {
        "reference": len(matched),
        "recall": np.mean(matched),
        "recall_over_20m": np.mean(np.array(matched)[np.array(heights) > 20]),
        "precision": sum(matched) / (sum(matched) + false_positive_count),
        "heights": np.isfinite(errors).sum(),
        "height_mae_m": np.nanmean(np.abs(errors)),
        "height_bias_m": np.nanmean(errors),
    }
    return {name: round(float(value), 2) for name, value in metrics.items()}


def main(crownscape: str, data_directory: Path) -> None:
    def get_columns(rows: list[dict[str, str]], *keys: str) -> TreeArray:
        return np.array([[float(row[key]) for key in keys] for row in rows])

    chablais, canada, lysva = (
        data_directory / "lidar/chablais",
        data_directory / "lidar/canada",
        data_directory / "imagery/lysva",
    )
    labels = json.loads((lysva / "labels/plot_01.json").read_text())
    map_from_pixel = np.reshape(labels["geotransform"], (2, 3))
    stems = [[*map_from_pixel @ (1, stem["x"], stem["y"]), stem.get("height_m") or np.nan] for stem in labels["stems"]]
    plots = {
        "chablais": [
            (
                get_columns(read_csv(chablais / "trees.csv"), "x", "y", "h"),
                detect_trees(crownscape, chablais / "las_chablais3.laz"),
            )
        ],
        "lysva": [(np.array(stems), detect_trees(crownscape, lysva / "lidar/plot_01.copc.laz"))],
    }
    for name, options in (("canada by id", ()), ("canada segmented", ("--segment",))):
        plots[name] = []
        for cloud in sorted(canada.glob("*.laz")):
            rows = [row for row in read_csv(canada / "trees.csv") if cloud.name.startswith(row["plot"])]
            plots[name].append(
                (get_columns(rows, "apex_x", "apex_y", "approx_height_m"), detect_trees(crownscape, cloud, *options))
            )
    for name, pairs in plots.items():
        print(json.dumps({name: score_detections(pairs)}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
