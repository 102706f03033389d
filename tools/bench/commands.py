"""Times the commands that have no comparable tool, on a 2 ha stand and on a 20 ha stand."""

from __future__ import annotations

from pathlib import Path

from timing import Metrics, time_command

BASE_AREA_HA = 2
COMMAND_LINES = (
    "synth fir-plantation --scene --area-ha {area_ha} -o stand",
    "import stand/trees.csv --crs EPSG:32633 -o imported",
    "evaluate stand --truth stand/trees.gpkg -o scores.html",
    "export imported -o stand.geojson",
    "export stand -o stand.shp",
    "export stand -o stand.glb",
    "export stand -o stand.obj",
    "export stand -o stand.laz",
    "export stand -o tiles/tileset.json",
    "import stand.laz -o scanned",
    "view stand --quality low --screenshot stand.png",
)


def benchmark_commands(binary: Path, _: Path) -> Metrics:
    metrics: Metrics = {line: [] for line in COMMAND_LINES}
    for area_ha in (BASE_AREA_HA, 10 * BASE_AREA_HA):
        for line in COMMAND_LINES:
            result = time_command(binary, *line.format(area_ha=area_ha).split(), "--overwrite", "--json")
            metrics[line].append(
                {key: round(result[key], 2) for key in ("trees", "wall_s", "peak_mb") if key in result}
            )
    return metrics
