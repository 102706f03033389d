"""Times `reconstruct` against DeepForest's network, on a dense plantation, and on a gigapixel image."""

from __future__ import annotations

import itertools
import os
import subprocess
from pathlib import Path

from PIL import Image

from timing import Metrics, time_command, time_median_run

SCRIPT_DIRECTORY = Path(__file__).parent
TILE_PX, TILES_PER_SIDE = 400, 8
SIDE_M = TILE_PX * TILES_PER_SIDE // 10
ENGINES = ("builtin", "onnxruntime")


def save_mosaic(data_directory: Path) -> None:
    images = (
        Image.open(path) for path in itertools.cycle(sorted((data_directory / "imagery/neon-crowns/images").iterdir()))
    )
    tiles = (image for image in images if image.size == (TILE_PX, TILE_PX))
    mosaic = Image.new("RGB", (TILE_PX * TILES_PER_SIDE,) * 2)
    for left, top in itertools.product(range(0, mosaic.width, TILE_PX), repeat=2):
        mosaic.paste(next(tiles), (left, top))
    mosaic.save("mosaic.tif")


def time_each_engine(binary: Path, image: str) -> Metrics:
    command = f"reconstruct {image} --gsd 0.1 -o scene --overwrite --json"
    return {engine: time_median_run(binary, *command.split(), engine=engine) for engine in ENGINES}


def benchmark_reconstruct(binary: Path, data_directory: Path) -> Metrics:
    save_mosaic(data_directory)
    crownscape_metrics = time_each_engine(binary, "mosaic.tif")
    deepforest_metrics = time_command(
        os.environ["TORCH_PYTHON"], SCRIPT_DIRECTORY / "deepforest_network.py", "mosaic.tif"
    )
    ratios = {engine: deepforest_metrics["seconds"] / crownscape_metrics[engine]["wall_s"] for engine in ENGINES}
    return {**crownscape_metrics, "deepforest_network": deepforest_metrics, "ratios": ratios}


def benchmark_plantation(binary: Path, _: Path) -> Metrics:
    summary = time_command(
        binary, "synth", SCRIPT_DIRECTORY / "plantation.toml", "--images", 1, "--size", 1414, "-o", "firs", "--json"
    )
    return {"planted": summary["trees"], **time_each_engine(binary, str(next(Path("firs/images").iterdir())))}


def benchmark_gigapixel(binary: Path, data_directory: Path) -> Metrics:
    """Times the mosaic at 5 cm per pixel, once and tiled 5 by 5, as a JPEG-compressed GeoTIFF."""

    def run_gdal(command: str) -> None:
        subprocess.run([*command.split(), "-q"], check=True)

    save_mosaic(data_directory)
    run_gdal("gdal_translate -outsize 200% 200% -r cubic -co TILED=YES mosaic.tif fine.tif")
    copies = []
    for column, row in itertools.product(range(5), repeat=2):
        west, north = 500_000 + column * SIDE_M, 5_000_000 - row * SIDE_M
        copies.append(f"{column}-{row}.vrt")
        georeference = f"-a_srs EPSG:32633 -a_ullr {west} {north} {west + SIDE_M} {north - SIDE_M}"
        run_gdal(f"gdal_translate {georeference} fine.tif {copies[-1]}")
    run_gdal(f"gdalbuildvrt large.vrt {' '.join(copies)}")
    metrics = {}
    for name, source in {"small": copies[0], "large": "large.vrt"}.items():
        run_gdal(f"gdal_translate -co TILED=YES -co COMPRESS=JPEG -co PHOTOMETRIC=YCBCR {source} {name}.tif")
        result = time_command(binary, "reconstruct", f"{name}.tif", "-o", name, "--json", engine="onnxruntime")
        metrics[name] = result | {"s_per_ha": result["wall_s"] / result["area_ha"]}
    return metrics
