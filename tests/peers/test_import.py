"""Tests `import` on layers and workbooks written by third-party programs."""

import csv
import datetime
import json
import subprocess

import openpyxl
import pytest
from conftest import BINARY


def read_sizes(scene):
    with open(scene / "trees.csv") as file:
        return [[float(row[name]) for name in ("crown_width_m", "height_m", "dbh_cm")] for row in csv.DictReader(file)]


@pytest.mark.parametrize(
    ("name", "crs"), [("a.gpkg", "EPSG:32632"), ("a.geojson", "EPSG:4326"), ("a.shp", "EPSG:3857")]
)
def test_a_crown_layer_keeps_its_ground_sizes_in_any_format(crownscape, tmp_path, name, crs):
    square = "POLYGON(({0} 5000000,{1} 5000000,{1} 5000006,{0} 5000006,{0} 5000000))"
    rows = [f'"{square.format(x, x + 6)}",{height},{dbh}' for x, height, dbh in [(500000, 21.5, 30), (500020, 18, 25)]]
    (tmp_path / "a.csv").write_text("\n".join(["WKT,height,DBH", *rows]))
    options = ["-s_srs", "EPSG:32632", "-t_srs", crs, "-oo", "AUTODETECT_TYPE=YES", "-oo", "KEEP_GEOM_COLUMNS=NO"]
    subprocess.run(["ogr2ogr", name, "a.csv", *options], cwd=tmp_path, check=True)
    crownscape("import", name, "-o", "scene")
    assert read_sizes(tmp_path / "scene") == [pytest.approx(tree, abs=0.02) for tree in ([6, 21.5, 30], [6, 18, 25])]
    assert crownscape("evaluate", "scene", "--truth", name)["f1"] == 1


def test_a_workbook_gives_the_same_scene_as_its_csv(crownscape, tmp_path, shared):
    source = shared / "data/tables/belgium_stem_map.csv"
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet("Trees")
    sheet.append(["Stem map, two plots"])
    with open(source) as file:
        for row in csv.reader(file):
            sheet.append([float(cell) if cell.lstrip("-").replace(".", "").isdigit() else cell for cell in row])
    book.save(tmp_path / "stems.xlsx")
    crownscape("import", source, "-o", "a")
    crownscape("import", "stems.xlsx", "-o", "b")
    assert (tmp_path / "a/trees.csv").read_text() == (tmp_path / "b/trees.csv").read_text()


def test_sheets_with_the_same_columns_are_chosen_or_joined_and_dates_stay_dates(crownscape, tmp_path):
    book = openpyxl.Workbook()
    for offset, name in enumerate(["East", "West"]):
        sheet = book.create_sheet(name)
        sheet.append(["x", "y", "dbh_cm", "visited"])
        for x, y in [(1, 2), (11.125, 2), (5, 9)]:
            sheet.append([x + 100 * offset, y, "30,5", datetime.date(2024, 5, 3)])
    book.save(tmp_path / "stems.xlsx")
    refusal = subprocess.run([BINARY, "import", "stems.xlsx", "-o", "a"], cwd=tmp_path, capture_output=True, text=True)
    assert refusal.returncode == 1 and "East, West" in refusal.stderr and "--sheet" in refusal.stderr
    assert crownscape("import", "stems.xlsx", "-o", "a", "--sheet", "west")["trees"] == 3
    crownscape("import", "stems.xlsx", "-o", "b", "--sheet", "East", "--sheet", "West")
    with open(tmp_path / "b/trees.csv") as file:
        rows = [[row[name] for name in ("x", "dbh_cm", "visited", "plot")] for row in csv.DictReader(file)]
    assert (len(rows), rows[4]) == (6, ["111.125", "30.5", "2024-05-03", "West"])


def test_exported_labels_are_the_scenes_own_crowns(crownscape, tmp_path, request):
    trees = crownscape("reconstruct", request.config.rootpath / "scenes/demo.jpg", "--gsd", 0.1, "-o", "scene")["trees"]
    crownscape("export", "scene", "-o", "set", "--labels")
    label = json.loads((tmp_path / "set/labels/demo.json").read_text())
    assert len(label["crowns"]) == trees and label["crowns"][0]["height_m"] is None
    assert label["gsd_m"] == pytest.approx(0.1) and (tmp_path / "set" / label["image"]).exists()
    assert crownscape("evaluate", "scene", "--truth", "set/labels/demo.json")["f1"] > 0.95


@pytest.mark.parametrize("name", ["crowns.geojson", "crowns.shp"])
def test_gdal_finds_exported_crowns_where_they_stand(crownscape, tmp_path, name):
    rows = "id,x,y,species,height_m,crown_width_m,measured_by_whom\n7,500000,5000000,Épicéa,21.5,6,crew\n"
    (tmp_path / "stems.csv").write_text(rows)
    crownscape("import", "stems.csv", "-o", "scene", "--crs", "EPSG:32632")
    crownscape("export", "scene", "-o", name)
    back = ["ogr2ogr", "-f", "GeoJSON", "-t_srs", "EPSG:32632", "/vsistdout/", name]
    [crown] = json.loads(subprocess.check_output(back, cwd=tmp_path))["features"]
    xs, ys = zip(*crown["geometry"]["coordinates"][0], strict=True)
    assert (min(xs), max(xs), max(ys)) == pytest.approx((499997, 500003, 5000003), abs=0.01)
    assert {7, "Épicéa", 21.5, "crew"} <= {crown.get("id"), *crown["properties"].values()}


def test_completions_know_the_modules_commands(crownscape):
    assert "crown-width" in crownscape("completions", "bash")["script"]
