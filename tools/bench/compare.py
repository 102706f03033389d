"""Time crownscape and comparable tools in one run, and print the metrics as JSON."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

from commands import benchmark_commands
from surveys import benchmark_gigapixel, benchmark_plantation, benchmark_reconstruct
from timing import Metrics, time_command, time_median_run

SCRIPT_DIRECTORY = Path(__file__).parent


def benchmark_tree(binary: Path, data_directory: Path) -> Metrics:
    def time_generation(species: object) -> Metrics:
        result = time_median_run(binary, "tree", species, "--count", 60, "--threads", 1, "--json")
        return {key: result[key] for key in ("triangles", "milliseconds_per_tree")}

    def compute_triangles_per_ms(trees: Metrics) -> float:
        return float(statistics.median(tree["triangles"] / tree["milliseconds_per_tree"] for tree in trees.values()))

    reference = {}
    for path in sorted((data_directory / "reference/weber-penn").glob("*.xml")):
        # Arbaro's recorded trees have no variation in scale.
        Path(path.name).write_text(re.sub(r"""(name=["']ScaleV["']\s+value=["'])[\d.]+""", r"\g<1>0", path.read_text()))
        reference[path.stem] = time_generation(path.name)
    fitted = {species: time_generation(species) for species in ("aspen", "english-oak", "scots-pine", "broadleaf")}
    ez_tree_metrics = time_command("node", SCRIPT_DIRECTORY / "ez_tree.cjs")["trees"]
    crownscape_metrics = {"reference": reference, "fitted": fitted}
    ratios = {
        name: compute_triangles_per_ms(trees) / compute_triangles_per_ms(ez_tree_metrics)
        for name, trees in crownscape_metrics.items()
    }
    return {**crownscape_metrics, "ez_tree": ez_tree_metrics, "ratios": ratios}


def benchmark_synth(binary: Path, _: Path) -> Metrics:
    recipe = SCRIPT_DIRECTORY / "stand.toml"
    crownscape_metrics = time_median_run(binary, "synth", recipe, "--images", 1, "-o", "image", "--overwrite", "--json")
    time_command(binary, "synth", recipe, "--scene", "--area-ha", 1.024**2, "-o", "stand", "--json")
    exported = time_command(binary, "export", "stand", "-o", "stand.glb", "--triangles", 30_000_000, "--json")
    cycles_metrics = time_command(sys.executable, SCRIPT_DIRECTORY / "blender_render.py", "stand.glb", "cycles.png")
    return {
        "crownscape": crownscape_metrics,
        "export": exported,
        "cycles": cycles_metrics,
        "ratio": cycles_metrics["seconds"] / crownscape_metrics["wall_s"],
    }


def main() -> None:
    benchmarks = {
        "reconstruct": benchmark_reconstruct,
        "plantation": benchmark_plantation,
        "gigapixel": benchmark_gigapixel,
        "commands": benchmark_commands,
        "tree": benchmark_tree,
        "synth": benchmark_synth,
    }
    modules = ["crown_width", "architecture", "lidar_plots", "crown_profile"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("data", type=Path, help="directory with imagery/, lidar/ and reference/")
    parser.add_argument("names", nargs="*", default=[*benchmarks, *modules], help=" ".join([*benchmarks, *modules]))
    options = parser.parse_args()
    binary, data_directory = options.binary.resolve(), options.data.resolve()
    with tempfile.TemporaryDirectory() as temporary_directory:
        os.chdir(temporary_directory)
        for name in options.names:
            if name in modules:
                importlib.import_module(name).main(str(binary), data_directory)
            else:
                print(json.dumps({name: benchmarks[name](binary, data_directory)}), flush=True)


if __name__ == "__main__":
    main()
