"""Time the crown width fits against R's nlme and quantreg, on Douglas fir."""

import json
import resource
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

REPEAT_COUNT = 5


def time_command(*command: object) -> dict[str, Any]:
    """Returns the JSON output of `command`, with the times of its whole process."""
    start_time, start_cpu_s = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    output = subprocess.check_output([str(argument) for argument in command])
    cpu_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_cpu_s
    return {**json.loads(output), "wall_s": time.monotonic() - start_time, "cpu_s": cpu_s}


def main(crownscape: str, data_directory: Path) -> None:
    table = data_directory / "reference/crown-width/pseudotsuga_menziesii.csv"
    runs = [
        time_command(crownscape, "crown-width", "fit", table, "--paper", "--threads", 1, "--json")
        for _ in range(REPEAT_COUNT)
    ]
    r_result = time_command("Rscript", Path(__file__).with_suffix(".R"), table, REPEAT_COUNT)
    rows: dict[str, Any] = {}
    for part in ("mixed", "quantiles"):
        crownscape_s, r_s = statistics.median(run["seconds"][part] for run in runs), r_result[f"{part}_s"]
        rows[part] = {"crownscape_wall_s": crownscape_s, "r_cpu_s": r_s, "ratio": r_s / crownscape_s}
    # Compares the whole crownscape process (reading, ten other fits, intervals) with only the two fits in R.
    crownscape_s, r_s = statistics.median(run["cpu_s"] for run in runs), r_result["mixed_s"] + r_result["quantiles_s"]
    rows["both"] = {"crownscape_cpu_s": crownscape_s, "r_cpu_s": r_s, "ratio": r_s / crownscape_s}
    for name, options in (("validation", []), ("validation_of_equation_15", ["--paper"])):
        validation = time_command(crownscape, "crown-width", "validate", table, *options, "--json")
        rows[name] = {key: validation[key] for key in ("wall_s", "cpu_s", "recommended")}
    print(json.dumps({"crown_width": rows}), flush=True)
