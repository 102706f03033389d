"""Mosaics, boundaries, shards and interrupted runs, on files cropped by GDAL."""

import json
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
import shapely
from conftest import BINARY, ROOT, read_trees, run_gdal
from PIL import Image
from scipy.spatial import KDTree

WEST, NORTH = 500000, 6000100


def read_tree_positions(scene):
    return np.array([[float(tree["x"]), float(tree["y"])] for tree in read_trees(scene)])


def write_orthomosaic(directory, width, height):
    """Writes whole.tif: the demo image, mirror-padded to `width` by `height` pixels."""
    demo = np.array(Image.open(ROOT / "scenes/demo.jpg"))
    pixels = np.pad(demo, [(0, height), (0, width), (0, 0)], "symmetric")[:height, :width]
    Image.fromarray(pixels).save(directory / "whole.bmp")
    corners = f"{WEST} {NORTH} {WEST + width / 10} {NORTH - height / 10}"
    run_gdal(f"gdal_translate -a_srs EPSG:32633 -a_ullr {corners} whole.bmp whole.tif", directory)


def run_expecting_error(directory, *arguments, **options):
    result = subprocess.run([BINARY, *arguments], cwd=directory, capture_output=True, text=True, **options)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_tiles_give_the_same_trees_as_their_source_image(crownscape, tmp_path):
    write_orthomosaic(tmp_path, 800, 600)
    (tmp_path / "tiles").mkdir()
    # The tiles overlap, and a.tif has a black nodata collar over valid pixels of the others.
    run_gdal("gdal_translate -srcwin 0 0 333 600 whole.tif west.tif", tmp_path)
    run_gdal("gdal_translate -srcwin 0 0 400 600 west.tif tiles/a.tif", tmp_path)
    run_gdal("gdal_translate -srcwin 300 0 500 251 whole.tif tiles/b.TIF", tmp_path)
    run_gdal("gdal_translate -of PNG -srcwin 300 251 500 349 whole.tif tiles/c.png", tmp_path)
    run_gdal("gdalbuildvrt tiles.vrt tiles/b.TIF tiles/a.tif tiles/c.png", tmp_path)
    whole_summary = crownscape("reconstruct", "whole.tif", "-o", "whole")
    for scene, images in {
        "directory": "tiles",
        "vrt": "tiles.vrt",
        "named": "tiles/c.png tiles/a.tif tiles/b.TIF",
    }.items():
        assert crownscape("reconstruct", *images.split(), "-o", scene)["area_ha"] == pytest.approx(
            whole_summary["area_ha"]
        )
        for actual, expected in zip(read_trees(tmp_path / scene), read_trees(tmp_path / "whole"), strict=True):
            assert actual["col"] == "" and all(actual[name] == expected[name] for name in ("id", "x", "y", "height_m"))


def test_tiles_in_different_crs_give_no_duplicate_trees(crownscape, tmp_path):
    write_orthomosaic(tmp_path, 800, 600)
    run_gdal("gdal_translate -srcwin 0 0 450 600 whole.tif a.tif", tmp_path)
    run_gdal("gdal_translate -srcwin 350 0 450 600 whole.tif east.tif", tmp_path)
    run_gdal("gdalwarp -t_srs EPSG:32634 -r lanczos -tr 0.1 0.1 east.tif b.tif", tmp_path)
    whole_summary = crownscape("reconstruct", "whole.tif", "-o", "whole")
    mixed_summary = crownscape("reconstruct", "a.tif", "b.tif", "-o", "mixed")
    assert mixed_summary["area_ha"] == pytest.approx(whole_summary["area_ha"], rel=0.01)
    assert mixed_summary["trees"] == pytest.approx(whole_summary["trees"], rel=0.05)
    distances, nearest = KDTree(read_tree_positions(tmp_path / "whole")).query(read_tree_positions(tmp_path / "mixed"))
    assert np.quantile(distances, 0.8) < 0.3 and len(set(nearest[distances < 1])) == (distances < 1).sum()
    assert "cannot be laid beside" in run_expecting_error(
        tmp_path, "reconstruct", "a.tif", ROOT / "scenes/demo.jpg", "--gsd", "0.1", "-o", "x"
    )


@pytest.mark.parametrize("name", ["plot.gpkg", "plot.shp", "degrees.geojson", "degrees.kml"])
def test_a_boundary_clips_the_trees_and_sets_the_area(crownscape, tmp_path, name):
    write_orthomosaic(tmp_path, 700, 600)
    plot = shapely.Point(WEST + 40, NORTH - 30).buffer(22) - shapely.Point(WEST + 45, NORTH - 30).buffer(6)
    (tmp_path / "plot.csv").write_text(f'WKT,name\n"{plot.wkt}",mine\n')
    crs_options = "-s_srs EPSG:32633 -t_srs " + ("EPSG:4326" if "degrees" in name else "EPSG:32633")
    run_gdal(f"ogr2ogr {crs_options} -nlt POLYGON -select name {name} plot.csv", tmp_path)
    crownscape("reconstruct", "whole.tif", "-o", "whole")
    assert crownscape("reconstruct", "whole.tif", "--boundary", name, "-o", "plot")["area_ha"] == pytest.approx(
        plot.area / 10_000, rel=0.002
    )
    all_positions = read_tree_positions(tmp_path / "whole")
    inside = all_positions[shapely.contains_xy(plot, all_positions)]
    assert 20 < len(inside) < len(all_positions) and np.array_equal(read_tree_positions(tmp_path / "plot"), inside)


def test_a_boundary_beyond_the_image_counts_only_the_intersection(crownscape, tmp_path):
    write_orthomosaic(tmp_path, 400, 400)
    for name, west in {"half": WEST + 20, "far": WEST + 900}.items():
        (tmp_path / "plot.csv").write_text(f'WKT,id\n"{shapely.box(west, NORTH - 30, west + 40, NORTH - 5).wkt}",1\n')
        run_gdal(f"ogr2ogr -a_srs EPSG:32633 {name}.gpkg plot.csv", tmp_path)
    half = crownscape("reconstruct", "whole.tif", "--boundary", "half.gpkg", "-o", "half")
    assert half["area_ha"] == pytest.approx(0.05, rel=0.01) and "50% of the boundary" in half["notes"][0]
    assert "outside the image" in run_expecting_error(
        tmp_path, "reconstruct", "whole.tif", "--boundary", "far.gpkg", "-o", "far"
    )


def test_merged_shards_and_a_resumed_run_match_a_single_run(crownscape, tmp_path):
    write_orthomosaic(tmp_path, 7000, 256)
    crownscape("reconstruct", "whole.tif", "-o", "one")
    shards = [f"part-{index}" for index in range(4)]
    for index, shard in enumerate(shards):
        crownscape("reconstruct", "whole.tif", "--shard", f"{index}/4", "-o", shard)
    assert "give every shard" in run_expecting_error(tmp_path, "merge", *shards[:3], "-o", "merged")
    crownscape("merge", *reversed(shards), "-o", "merged")

    process = subprocess.Popen([BINARY, "reconstruct", "whole.tif", "-o", "resumed", "--threads", "1"], cwd=tmp_path)
    first_tile = tmp_path / ".resumed.crownscape-tiles/tiles/0.json"
    while not first_tile.exists() and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL and not (tmp_path / "resumed").exists()
    crownscape("reconstruct", "whole.tif", "-o", "resumed")
    for name in ("trees.csv", "scene.toml", "ground.jpg", "report.html"):
        assert len({(tmp_path / scene / name).read_bytes() for scene in ("one", "merged", "resumed")}) == 1
    assert not list(tmp_path.glob(".*"))

    (tmp_path / "whole.tif").touch()
    assert "before" in run_expecting_error(tmp_path, "merge", *shards, "-o", "stale")


def test_a_full_disk_preserves_the_old_scene_and_cached_tiles(crownscape, tmp_path):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    write_orthomosaic(tmp_path, 1900, 64)
    tree_count = crownscape("reconstruct", "whole.tif", "-o", "scene")["trees"]
    before = {path.name: path.read_bytes() for path in (tmp_path / "scene").iterdir()}
    run_expecting_error(tmp_path, "reconstruct", "whole.tif", "-o", "scene", "--overwrite", preexec_fn=limit_file_size)
    assert before == {path.name: path.read_bytes() for path in (tmp_path / "scene").iterdir()}

    # Removing a crown from the cached tile shows that the next run reads the cache and does not detect again.
    tile = tmp_path / ".scene.crownscape-tiles/tiles/0.json"
    detections = json.loads(tile.read_text())
    detections["crowns"].remove(min(detections["crowns"], key=lambda crown: crown["centroid"]))
    tile.write_text(json.dumps(detections))
    assert crownscape("reconstruct", "whole.tif", "-o", "scene", "--overwrite")["trees"] == tree_count - 1


def test_a_dji_photo_is_georeferenced_from_its_metadata(crownscape, shared, tmp_path):
    summary = crownscape("reconstruct", shared / "data/imagery/odd-files/dji_raw_DJI_0018.JPG", "-o", "photo")
    # Altitude 39.8 m, focal length 3.61 mm, sensor width 6.17 mm; EXIF rounds the 35 mm equivalent to 20 mm.
    width_m = 39.8 * 6.17 / 3.61
    assert summary["trees"] > 0 and summary["area_ha"] == pytest.approx(width_m**2 * 9 / 16 / 10_000, rel=0.04)
    info = json.loads(run_gdal("gdalinfo -json photo/ground.jpg", tmp_path))
    assert np.mean(info["wgs84Extent"]["coordinates"][0][:4], 0) == pytest.approx([-91.99456, 46.842607], abs=1e-5)
    _, _, east_per_row, _, _, north_per_row = info["geoTransform"]
    # The gimbal yaw is 45°, and grid north is 0.7° east of true north there.
    assert np.degrees(np.arctan2(-east_per_row, -north_per_row)) == pytest.approx(44.27, abs=0.1)
