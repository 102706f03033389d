"""Validates exported files with third-party readers."""

import json
import shutil
import struct
import subprocess
from pathlib import Path

import laspy
import numpy as np
import pyproj
import pytest
import trimesh
from conftest import read_trees_by_id, run_gdal

VALIDATE_GLTF = """
require("gltf-validator").validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
    .then(report => console.log(JSON.stringify(report.issues.messages.filter(message => message.severity < 2))))
"""
VALIDATE_TILES = """
require("3d-tiles-validator").Validators.validateTilesetFile(process.argv[1])
    .then(result => console.log(JSON.stringify(result.toJson())))
"""
# At the edge of UTM zone 32, where grid north is 2.6° from true north.
UTM, CORNER = "EPSG:32632", (665_000, 6_655_000)


def validate_gltf(path):
    return json.loads(subprocess.check_output(["node", "-e", VALIDATE_GLTF, path]))


@pytest.mark.parametrize("tree", ["birch", "palm", "dead", "beech --free", "oak --detail low", "fir --detail impostor"])
def test_a_tree_passes_the_gltf_validator(crownscape, tmp_path, tree):
    crownscape("tree", *tree.split(), "-o", "tree.glb")
    assert validate_gltf(tmp_path / "tree.glb") == []


@pytest.mark.parametrize("option", ["", "--unique", "--instancing"])
def test_a_scene_passes_the_gltf_validator_within_its_budget(crownscape, tmp_path, option):
    trees = crownscape("synth", "fir-plantation", "--scene", "--area-ha", 0.1, "-o", "scene")["trees"]
    summary = crownscape("export", "scene", "-o", "scene.glb", "--triangles", 200_000, *option.split())
    assert validate_gltf(tmp_path / "scene.glb") == []
    assert summary["triangles"] <= 200_000
    assert (summary["shapes"] == trees + 1) == (option == "--unique")
    data = (tmp_path / "scene.glb").read_bytes()
    nodes = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])["nodes"]
    attributes = [tree for node in nodes for tree in node["extras"].get("instances", [node["extras"]]) if tree]
    assert sorted(tree["id"] for tree in attributes) == list(range(1, trees + 1))


@pytest.mark.parametrize("name", ["my pine.glb", "my pine.obj"])
def test_trimesh_reads_a_tree_at_its_size_with_its_textures(crownscape, tmp_path, name):
    summary = crownscape("tree", "Pinus sylvestris", "--height", 21, "--crown-width", 6, "-o", name)
    scene = trimesh.load_scene(tmp_path / name)
    assert scene.bounds[:, 1] == pytest.approx([0, 21], abs=0.05)
    assert (scene.extents[0] + scene.extents[2]) / 2 == pytest.approx(6, rel=0.02)
    assert sum(len(part.faces) for part in scene.geometry.values()) == summary["triangles"]
    materials = [part.visual.material for part in scene.geometry.values()]
    images = [getattr(material, "image", None) or material.baseColorTexture for material in materials]
    assert sorted(image.size for image in images) == [(128, 256), (256, 256)]


def import_tree_grid(crownscape, tmp_path, trees_per_side, crs=UTM, corner=CORNER, step=(9, 9)):
    """Imports a square grid of trees 9 m apart, on ground that rises 0.9 m per column eastward."""
    lines = ["id,x,y,z,species,height_m,crown_width_m,2nd crew,Größe,tag"]
    for row, column in np.ndindex(trees_per_side, trees_per_side):
        position = f"{corner[0] + step[0] * column},{corner[1] + step[1] * row},{300 + 0.9 * column}"
        attributes = f"{'Åsa <b>' if row == 0 else ''},{column + 0.5 if row == 0 else ''},{5_000_000_000 + row}"
        lines.append(
            f"{1000 + 7 * (trees_per_side * row + column)},{position},beech,{18 + (row + column) % 5},7,{attributes}"
        )
    (tmp_path / "stems.csv").write_text("\n".join(lines))
    crownscape("import", "stems.csv", "-o", "scene", "--crs", crs)
    return read_trees_by_id(tmp_path / "scene")


@pytest.mark.parametrize(
    ("name", "crs", "corner", "step", "height_unit_m"),
    [
        ("utm.laz", UTM, CORNER, (9, 9), 1),
        ("degrees.las", "EPSG:4326", (-123.5, 60), (9 / 55_800, 9 / 111_412), 1),
        ("feet.laz", "EPSG:2263", (1_000_000, 200_000), (29.53, 29.53), 0.3048),
    ],
)
def test_a_simulated_scan_has_each_tree_at_its_position(crownscape, tmp_path, name, crs, corner, step, height_unit_m):
    trees = import_tree_grid(crownscape, tmp_path, 11, crs, corner, step)
    summary = crownscape("export", "scene", "-o", name, "--density", 7, "--elevation", 304.5)
    cloud = laspy.read(tmp_path / name)
    assert (str(cloud.header.version), len(cloud)) == ("1.4", summary["points"])
    assert cloud.header.parse_crs().to_epsg() == pyproj.CRS(crs).to_epsg()
    assert cloud.tree_id.dtype == np.uint32 and set(cloud.tree_id) == {0, *trees}
    assert (cloud.classification == np.where(cloud.tree_id == 0, 2, 5)).all()
    east, north = [(np.asarray(cloud[axis]) - corner[index]) * 9 / step[index] for index, axis in enumerate("xy")]
    height_above_ground_m = np.asarray(cloud.z) * height_unit_m - (300 + 0.1 * east)
    inside = (abs(east - 45) < 40) & (abs(north - 45) < 40)
    assert abs(height_above_ground_m[inside & (cloud.tree_id == 0)]).max() < 0.5

    # The scan is simulated in tiles; point density must be uniform across their borders.
    for coordinates in (east, north):
        counts, _ = np.histogram(coordinates[inside & (cloud.return_number == 1)], 80, (5, 85))
        assert counts / 80 == pytest.approx(7, rel=0.12)
    for index, (tree_id, tree) in enumerate(trees.items()):
        is_tree_point = cloud.tree_id == tree_id
        assert (east[is_tree_point].mean(), north[is_tree_point].mean()) == pytest.approx(
            (9 * (index % 11), 9 * (index // 11)), abs=1
        )
        assert -1.2 < height_above_ground_m[is_tree_point].max() - float(tree["height_m"]) < 0.6

    crownscape("import", name, "-o", "back")
    reimported_trees = read_trees_by_id(tmp_path / "back")
    assert reimported_trees.keys() == trees.keys()
    assert all(abs(float(reimported_trees[tree]["height_m"]) - float(trees[tree]["height_m"])) < 1.2 for tree in trees)


def test_a_lidar_scene_exports_its_source_points(crownscape, tmp_path):
    import_tree_grid(crownscape, tmp_path, 5)
    crownscape("export", "scene", "-o", "first.laz", "--elevation", 812)
    crownscape("import", "first.laz", "-o", "back")
    assert not crownscape("export", "back", "-o", "second.las")["simulated"]
    first, second = (laspy.read(tmp_path / name) for name in ("first.laz", "second.las"))
    before, after = (cloud.points[cloud.tree_id > 0] for cloud in (first, second))
    assert (before.tree_id == after.tree_id).all()
    assert max(abs(np.asarray(before[axis]) - np.asarray(after[axis])).max() for axis in "xy") < 0.003
    assert np.abs(np.asarray(before.z) - np.asarray(after.z)).max() < 0.003
    assert (second.classification[second.tree_id == 0] == 2).mean() > 0.99
    assert crownscape("export", "back", "-o", "third.las", "--density", 2)["simulated"]

    for layer in ("crowns", "stems"):
        statement = f"DELETE FROM {layer} WHERE id = 1007"
        run_gdal(f"ogrinfo -q back/trees.gpkg -sql '{statement}'", tmp_path)
    crownscape("export", "back", "-o", "thinned.las")
    assert set(second.tree_id) - set(laspy.read(tmp_path / "thinned.las").tree_id) == {1007}


@pytest.mark.parametrize("name", ["crowns.geojson", "crowns.shp"])
def test_ogrinfo_finds_every_id_in_a_layer(crownscape, tmp_path, name):
    trees = import_tree_grid(crownscape, tmp_path, 3)
    crownscape("export", "scene", "-o", name)
    lines = run_gdal(f"ogrinfo -al -geom=NO {name}", tmp_path).splitlines()
    assert [int(line.split("=")[1]) for line in lines if line.startswith("  id (")] == list(trees)


def validate_tileset(path):
    def collect_leaves(issue):
        return [leaf for cause in issue["causes"] for leaf in collect_leaves(cause)] if "causes" in issue else [issue]

    report = json.loads(subprocess.check_output(["node", "-e", VALIDATE_TILES, path]).splitlines()[-1])
    return [leaf for leaf in collect_leaves({"causes": report.get("issues", [])}) if leaf["severity"] != "INFO"]


def render_in_cesium(directory, views):
    """Each view is a map point, a height above the ellipsoid, a heading from true north, and a pitch."""
    to_degrees = pyproj.Transformer.from_crs(UTM, "EPSG:4326", always_xy=True)
    names = ("lon", "lat", "height", "heading", "pitch", "imagePath")
    views = [
        dict(zip(names, (*to_degrees.transform(x, y), *rest, f"{directory}/view-{index}.png"), strict=True))
        for index, (x, y, *rest) in enumerate(views)
    ]
    command = ["node", Path(__file__).with_name("cesium.cjs"), shutil.which("chromium"), directory, json.dumps(views)]
    output = json.loads(subprocess.check_output(command, timeout=300))
    assert output["errors"] == []
    for result in output["results"]:
        result["position"] = result["position"] and to_degrees.transform(*result["position"], direction="INVERSE")
    return output["results"]


def test_a_tileset_passes_the_validator_and_its_bounds_contain_the_crowns(crownscape, tmp_path):
    trees = import_tree_grid(crownscape, tmp_path, 51)
    crownscape("export", "scene", "-o", "web/tileset.json", "--elevation", 322.5)
    assert validate_tileset(tmp_path / "web/tileset.json") == []

    def collect_leaves(tile):
        return [leaf for child in tile.get("children", []) for leaf in collect_leaves(child)] or [tile]

    root = json.loads((tmp_path / "web/tileset.json").read_text())["root"]
    boxes = np.array([leaf["boundingVolume"]["box"] for leaf in collect_leaves(root)])
    ecef_to_tileset = np.linalg.inv(np.reshape(root["transform"], (4, 4)))
    to_ecef = pyproj.Transformer.from_crs(pyproj.CRS(UTM).to_3d(), "EPSG:4978", always_xy=True)
    for tree in trees.values():
        x, y, z, height_m = (float(tree[name]) for name in ("x", "y", "z", "height_m"))
        crown = [(x + east, y + north, z + height_m - 1) for east, north in [(3, 0), (-3, 0), (0, 3), (0, -3)]]
        points = np.array([(*to_ecef.transform(*point), 1) for point in crown]) @ ecef_to_tileset
        assert (abs(points[:, None, :3] - boxes[:, :3]) < boxes[:, [3, 7, 11]]).all(axis=(0, 2)).any(), tree["id"]


def test_cesium_renders_trees_upright_at_their_positions(crownscape, tmp_path):
    trees = import_tree_grid(crownscape, tmp_path, 51)
    crownscape("export", "scene", "-o", "web/tileset.json", "--elevation", 322.5)
    # The south-east corner tree: 22.5 m above the centre, and displaced by 14 m if grid convergence is ignored.
    tree, (x, y), stem_base_m = trees[1350], (CORNER[0] + 450, CORNER[1]), 345
    top_m = stem_base_m + float(tree["height_m"])
    above, beside, above_crown, ground, distant = render_in_cesium(
        tmp_path / "web",
        [
            (x, y, top_m + 40, 0, -90),
            (x + 25, y, top_m - 5, 272.6, 0),
            (x, y - 25, top_m + 6, 2.6, 0),
            (x - 4.5, y + 4.5, top_m + 40, 0, -90),
            (x - 225, y + 225, 2500, 0, -90),
        ],
    )
    for result in (above, beside):
        assert result["tree"]["id"] == 1350
        assert result["position"][:2] == pytest.approx((x, y), abs=3.6)
    assert stem_base_m + float(tree["crown_base_m"]) < above["position"][2] < top_m
    assert above_crown["tree"] is None
    assert ground["tree"] is None and ground["position"][2] == pytest.approx(stem_base_m - 0.45, abs=1)
    custom_attributes = {"_2nd_crew": "Åsa <b>", "gr__e": 50.5, "tag": 5_000_000_000, "species": "beech"}
    assert above["tree"].items() >= (custom_attributes | {"height_m": float(tree["height_m"]), "x": x}).items()
    assert distant["drawn_tree_count"] == 0 < above["drawn_tree_count"] < len(trees)
