import json
import shlex
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
from conftest import BINARY, ROOT, read_trees, run_gdal

GEOREFERENCE_OPTIONS = "-a_srs EPSG:32633 -a_ullr 500000 6000051.2 500051.2 6000000 -srcwin 0 0 512 512"


@pytest.fixture
def geotiff(tmp_path):
    source = shlex.quote(str(ROOT / "scenes/demo.jpg"))
    run_gdal(f"gdal_translate {GEOREFERENCE_OPTIONS} {source} plot.tif", tmp_path)
    return tmp_path / "plot.tif"


def test_gdal_reads_valid_crowns_at_the_expected_positions(crownscape, tmp_path, geotiff):
    tree_count = crownscape("reconstruct", geotiff, "-o", "scene")["trees"]
    for layer, geometry_type in [("crowns", "Polygon"), ("stems", "Point")]:
        summary = run_gdal(f"ogrinfo -so scene/trees.gpkg {layer}", tmp_path)
        assert all(
            line in summary for line in ['ID["EPSG",32633]', f"Geometry: {geometry_type}", f"Count: {tree_count}\n"]
        )
    query = "SELECT *, ST_IsValid(geom) valid, ST_Area(geom) area, ST_X(ST_Centroid(geom)) east FROM crowns"
    geojson = run_gdal(f"ogr2ogr -f GeoJSON /vsistdout/ scene/trees.gpkg -sql '{query}'", tmp_path)
    for feature in json.loads(geojson)["features"]:
        crown = feature["properties"]
        assert crown["valid"] == 1
        # The UTM scale factor differs from 1 by 0.04% here.
        assert crown["area"] == pytest.approx(crown["crown_area_m2"], rel=0.002, abs=0.01)
        assert crown["east"] == pytest.approx(crown["x"], abs=0.01)
        assert (crown["x"] - 500000, 6000051.2 - crown["y"]) == pytest.approx(
            (crown["col"] / 10, crown["row"] / 10), abs=0.01
        )


def test_a_gis_edit_is_applied_to_the_scene(crownscape, tmp_path, geotiff):
    tree_count = crownscape("reconstruct", geotiff, "-o", "scene")["trees"]
    for statement in ["DELETE FROM crowns WHERE id = 1", "UPDATE crowns SET height_m = 61.5 WHERE id = 2"]:
        run_gdal(f"ogrinfo scene/trees.gpkg -sql '{statement}'", tmp_path)
    assert crownscape("export", "scene", "-o", "scene.glb", "--triangles", 50_000)["trees"] == tree_count - 1
    assert b'"height_m":61.5,' in (tmp_path / "scene.glb").read_bytes()


def test_onnx_runtime_finds_the_same_trees(crownscape, tmp_path, geotiff):
    library = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    assert crownscape("reconstruct", geotiff, "-o", "ort", ORT_DYLIB_PATH=str(library))["engine"] == "onnxruntime"
    assert crownscape("reconstruct", geotiff, "-o", "builtin", CROWNSCAPE_ENGINE="builtin")["engine"] == "builtin"
    for builtin_tree, ort_tree in zip(*(read_trees(tmp_path / name) for name in ("builtin", "ort")), strict=True):
        for column in ["col", "row", "crown_width_m", "height_m", "dbh_cm"]:
            assert float(builtin_tree[column]) == pytest.approx(float(ort_tree[column]), abs=0.1)


def test_detection_f1_meets_the_minimum_on_the_neon_benchmark(shared):
    command = [sys.executable, shared / "tools/score.py", BINARY, shared / "data/imagery/neon-crowns"]
    assert json.loads(subprocess.check_output(command))["f1"] >= 0.66
