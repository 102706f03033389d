"""Corrupted and oversized input gives the right result or an error, within memory and CPU time limits.

DAMAGE_ROUNDS sets the number of corrupted copies of each file, and DAMAGE_SEED the random seed.
"""

import contextlib
import io
import json
import os
import random
import re
import resource
import shutil
import struct
import subprocess

import damage
import laspy
import numpy as np
import openpyxl
import pytest
import tifffile
from conftest import BINARY, ROOT
from PIL import Image
from reference_readers import read_contents

ROUNDS, SEED = int(os.environ.get("DAMAGE_ROUNDS", 6)), os.environ.get("DAMAGE_SEED", "0")
RESOURCE_LIMITS = {resource.RLIMIT_AS: 3 << 30, resource.RLIMIT_CPU: 30, resource.RLIMIT_CORE: 0}
GEOREFERENCE_OPTIONS = "-a_srs EPSG:32633 -a_ullr 500000 6000012.8 500012.8 6000000"

ARBARO = """<arbaro><species name="made_up"><param name="Shape" value="2"/><param name="Levels" value="2"/>
<param name="Scale" value="9"/><param name="Ratio" value="0.02"/><param name="Leaves" value="8"/>
<param name="0CurveRes" value="5"/><param name="0SegSplits" value="0.3"/><param name="1Branches" value="20"/>
<param name="1Length" value="0.3"/><param name="1DownAngle" value="55"/><param name="LeafScale" value="0.2"/>
</species></arbaro>"""
VOC = "<annotation><object><bndbox><xmin>9</xmin><ymin>9</ymin><xmax>50</xmax><ymax>44</ymax></bndbox></object>"
PLAYLIST = 'idle_seconds = 45\nlogo = "plot.png"\naccent = "#3e6834"\n[[scene]]\npath = "scene"\ndate = "10-15"\n'

# Each file, and the command that reads it. {} is replaced by the file name.
RECONSTRUCT, IMPORT = "reconstruct {} -o out", "import {} -o out"
EVALUATE = "evaluate scene --truth {}"
READERS = {
    **dict.fromkeys(["plot.tif", "masked.tif", "wide.tif", "lerc.tif", "webp.tif", "lzma.tif"], RECONSTRUCT),
    **dict.fromkeys(["plot.jpg", "plot.png"], RECONSTRUCT),
    **dict.fromkeys(["plot.wld", "plot.prj"], "reconstruct plot.jpg -o out"),
    "plot.png.aux.xml": "reconstruct plot.png -o out",
    "plot.tif.msk": "reconstruct plot.tif -o out",
    "mosaic.vrt": RECONSTRUCT,
    **dict.fromkeys(["boundary.kml", "boundary.geojson"], "reconstruct plot.tif -o out --boundary {}"),
    **dict.fromkeys(["shard/shard.json", "shard/tiles/0.json"], "merge shard -o out"),
    "heights.tif": "reconstruct plot.tif -o out --dsm {}",
    "field.csv": "reconstruct plot.tif -o out --field {}",
    **{
        f"models/{name}.{extension}": "reconstruct plot.tif -o out --models models"
        for name in ("crowns", "tprn")
        for extension in ("onnx", "toml")
    },
    **dict.fromkeys(["stems.csv", "stems.xlsx", "stems.ods", "crowns.gpkg", "crowns.geojson"], IMPORT),
    **dict.fromkeys(["crowns.shp", "crowns.shx", "crowns.dbf", "crowns.prj"], "import crowns.shp -o out"),
    **dict.fromkeys(["cloud.las", "cloud.laz"], IMPORT),
    **dict.fromkeys(["voc.xml", "labelme.json", "coco.json", "own.json", "truth.geojson", "truth.csv"], EVALUATE),
    **dict.fromkeys(["species.toml", "arbaro.xml"], "tree {} --detail low"),
    "recipe.toml": "synth {} -o out --images 1 --size 64",
    "playlist.toml": "view {} --kiosk",
    "widths.csv": "crown-width fit {} --base linear --covariates",
    "width.toml": "crown-width predict widths.csv --model {} -o out.csv",
    "profile.json": "crown-profile predict stems.csv --model {} -o out.csv",
    "machine.json": "architecture classify 0.las --model {}",
    **dict.fromkeys(["scene/scene.toml", "scene/trees.gpkg", "scene/ground.jpg"], "evaluate scene --truth truth.csv"),
    **{
        f"forest/{name}": "crown-profile predict forest -o out"
        for name in ["scene.toml", "trees.gpkg", "trees.csv", "ground.jpg", "terrain.json", "points.laz"]
    },
    **dict.fromkeys(["stand/scene.toml", "stand/trees.gpkg"], "export stand -o out.glb --triangles 9000"),
    "stand/species/species.toml": "export stand -o out.glb --triangles 9000",
    "stand/bookmarks.toml": "view stand",
    **dict.fromkeys(["part/dataset.toml", "part/labels/000000.json"], "merge part -o out"),
}
RESULT_SUFFIXES = [".csv", ".jpg", ".jgw", ".glb", ".txt"]
FILES_NEEDING_DISPLAY = ["playlist.toml", "stand/bookmarks.toml"]


def run_with_limits(command, directory):
    def set_limits():
        for resource_id, limit in RESOURCE_LIMITS.items():
            resource.setrlimit(resource_id, (limit, limit))

    environment = {name: value for name, value in os.environ.items() if not re.search("DISPLAY|BACKTRACE", name)}
    arguments = [BINARY, *command.split(), "--threads", "1", "--overwrite", "--json"]
    options = {"capture_output": True, "errors": "replace", "timeout": 600}
    return subprocess.run(arguments, cwd=directory, env=environment, preexec_fn=set_limits, **options)


def write_images(directory, run_in_shell):
    run_in_shell(f"gdal_translate {GEOREFERENCE_OPTIONS} -srcwin 0 0 128 128 {ROOT}/scenes/demo.jpg plain.tif")
    for options in [
        "-mask 1 --config GDAL_TIFF_INTERNAL_MASK NO -co COMPRESS=LZW -co PREDICTOR=2 plot.tif",
        "-mask 1 -of COG -co COMPRESS=JPEG masked.tif",
        "-ot UInt16 -a_nodata 0 -colorinterp blue,green,red -co INTERLEAVE=BAND -co COMPRESS=ZSTD wide.tif",
        "-b 1 -b 2 -b 3 -b mask -co ALPHA=YES -co COMPRESS=LERC -co BIGTIFF=YES lerc.tif",
        "-co COMPRESS=WEBP -co TILED=YES webp.tif",
        "-co COMPRESS=LZMA -a_srs '+proj=tmerc +lon_0=15.5 +x_0=500000 +ellps=GRS80' lzma.tif",
        "-b 2 -ot Float32 -scale 0 255 0 30 -outsize 32 32 -co COMPRESS=DEFLATE -co PREDICTOR=3 heights.tif",
        "-co WORLDFILE=YES --config GDAL_PAM_ENABLED NO plot.jpg",
        "plot.png",
    ]:
        run_in_shell(f"gdal_translate plain.tif {options}")
    run_in_shell("gdalbuildvrt mosaic.vrt webp.tif")
    run_in_shell("gdalsrsinfo -o wkt_esri EPSG:32633 > plot.prj")


def write_tables(directory, run_in_shell):
    rng = random.Random(0)
    rows = [["plot", "x", "y", "species", "height_m", "dbh_cm", "crown_width_m"]]
    for tree in range(36):
        size = rng.uniform(0.7, 1.3)
        sizes = [round(mean * size + rng.random(), 1) for mean in (18, 25, 3)]
        rows.append([tree // 9, 500001 + tree % 6 * 2, 6000001 + tree // 6 * 2, "birch", *sizes])
    for name in ["stems", "field", "truth", "widths"]:
        (directory / f"{name}.csv").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    workbook.save(directory / "stems.xlsx")
    run_in_shell("ogr2ogr stems.ods stems.csv -oo AUTODETECT_TYPE=YES")
    query = "SELECT ST_Buffer(MakePoint(x, y), 2, 2) AS geometry, species, height_m FROM stems LIMIT 6"
    for name in ["crowns.gpkg", "crowns.geojson", "crowns.shp", "truth.geojson", "boundary.geojson", "boundary.kml"]:
        options = "-oo AUTODETECT_TYPE=YES -a_srs EPSG:32633 -nln crowns -dialect sqlite"
        run_in_shell(f"ogr2ogr {name} stems.csv {options} -sql '{query}'")


def write_clouds(directory):
    rng = np.random.default_rng(0)

    def write_cloud(name, crown_count, version, point_format):
        relative_radius, angle = rng.random((2, crown_count, 300))
        east = 2.5 * relative_radius * np.cos(7 * angle) + 6 * np.arange(crown_count)[:, None]
        crown = np.stack(
            [east, 2.5 * relative_radius * np.sin(7 * angle), 14 - rng.uniform(4, 9) * relative_radius], -1
        )
        ground_points = rng.random((100, 3)) * [6 * crown_count, 6, 0] - [3, 3, 0]
        cloud = laspy.create(point_format=point_format, file_version=version)
        cloud.add_extra_dim(laspy.ExtraBytesParams("treeID", "u2"))
        cloud.x, cloud.y, cloud.z = np.r_[crown.reshape(-1, 3), ground_points].T
        cloud.treeID = np.r_[np.repeat(np.arange(crown_count) + 1, 300), [0] * 100]
        cloud.classification = np.where(cloud.treeID == 0, 2, 5)
        cloud.write(directory / name)

    write_cloud("cloud.las", 4, "1.2", 3)
    write_cloud("cloud.laz", 4, "1.4", 7)
    for tree in range(12):
        write_cloud(f"{tree}.las", 1, "1.2", 1)
    (directory / "labels.csv").write_text("file,species\n" + "".join(f"{tree}.las,s{tree % 2}\n" for tree in range(12)))


def write_labels(directory):
    shapes = [{"points": [[5, 5], [40, 9], [30, 50]], "group_id": 1}, {"points": [[80, 80], [95, 80]]}]
    coco = {"images": [{"id": 1}], "annotations": [{"image_id": 1, "bbox": [9, 9, 41, 35]}]}
    native = {"crowns": [{"bbox": [9, 9, 50, 44], "height_m": 18.5, "dbh_cm": 25}]}
    for name, content in {"labelme": {"shapes": shapes}, "coco": coco, "own": native}.items():
        (directory / f"{name}.json").write_text(json.dumps(content))
    (directory / "voc.xml").write_text(VOC + "</annotation>")


@pytest.fixture(scope="module")
def valid_inputs(tmp_path_factory):
    """A directory with a valid file of every input format."""
    directory = tmp_path_factory.mktemp("valid")

    def run_in_shell(command):
        subprocess.run(command, shell=True, cwd=directory, check=True, capture_output=True)

    write_images(directory, run_in_shell)
    write_tables(directory, run_in_shell)
    write_clouds(directory)
    write_labels(directory)
    shutil.copytree(ROOT / "assets/models", directory / "models")
    for name, source in {
        "species.toml": "assets/species/birch.toml",
        "recipe.toml": "scenes/recipes/suburb.toml",
        "width.toml": "assets/crown-width/dahurian-larch.toml",
        "profile.json": "assets/crown-profile/model.json",
    }.items():
        shutil.copy(ROOT / source, directory / name)
    (directory / "arbaro.xml").write_text(ARBARO)
    (directory / "playlist.toml").write_text(PLAYLIST)
    for command in [
        "reconstruct plot.tif -o scene",
        "reconstruct plot.tif -o stand --species species.toml",
        "reconstruct plain.tif -o shard --shard 0/1",
        "import cloud.laz -o forest",
        "synth savanna -o part --images 1 --size 64",
        "architecture train labels.csv -o machine.json --features external",
    ]:
        result = run_with_limits(command, directory)
        assert result.returncode == 0, result.stderr
    bookmark = 'name = "a"\nmode = "orbit"\nfocus_m = [1.0, 2.0, 3.0]\nyaw_deg = 9.0\npitch_deg = 9.0\nreach_m = 9.0\n'
    (directory / "stand/bookmarks.toml").write_text(f"format_version = 1\n[[bookmark]]\n{bookmark}")
    return directory


@contextlib.contextmanager
def replace_file(path, data):
    original = path.read_bytes()
    try:
        path.write_bytes(data)
        yield
    finally:
        path.write_bytes(original)


def run_reader(directory, name, data):
    """Runs the reader command for file `name` with the contents `data`. Returns the process and its results."""
    with replace_file(directory / name, data):
        process = run_with_limits(READERS[name].format(name), directory)
    results = {"stdout": re.sub(r'"seconds":[^,}]*', "", process.stdout)}
    for output in directory.glob("out*"):
        paths = sorted(output.rglob("*")) if output.is_dir() else [output]
        results |= {path.name: path.read_bytes() for path in paths if path.suffix in RESULT_SUFFIXES}
        shutil.rmtree(output) if output.is_dir() else output.unlink()
    return process, results


def find_invariance_reason(path, data):
    """Returns why `data`, a corrupted copy of `path`, must not alter a result; `None` for a valid modification."""
    expected_contents = read_contents(path)
    assert not isinstance(expected_contents, Exception), expected_contents
    with replace_file(path, data):
        contents = read_contents(path)
    if isinstance(contents, Exception):
        return f"a reference reader rejects it: {contents!r}"
    return "a reference reader finds no change" if contents == expected_contents else None


def has_exited_cleanly(result):
    return "panicked" not in result.stderr and (
        result.returncode == 0 or result.returncode == 1 and "error: " in result.stderr
    )


@pytest.mark.parametrize("name", READERS)
def test_a_corrupted_file_gives_the_right_result_or_an_error(valid_inputs, tmp_path, name):
    data, failures = (valid_inputs / name).read_bytes(), []
    process, expected_results = run_reader(valid_inputs, name, data)
    assert "display" in process.stderr if name in FILES_NEEDING_DISPLAY else process.returncode == 0, process.stderr
    for round_index in range(ROUNDS):
        copy = damage.corrupt_file(data, random.Random(f"{SEED} {name} {round_index}"))
        process, results = run_reader(valid_inputs, name, copy)
        failure = None if has_exited_cleanly(process) else f"exit {process.returncode}: {process.stderr[:300]}"
        if process.returncode == 0 and results != expected_results:
            changed = [key for key in expected_results if results.get(key) != expected_results[key]]
            misread = find_invariance_reason(valid_inputs / name, copy)
            failure = failure or misread and f"{changed} changed, but {misread}"
        if failure:
            (tmp_path / f"fault-{round_index}").write_bytes(copy)
            failures.append(f"{tmp_path}/fault-{round_index}: {failure}")
    assert not failures, "\n".join(failures)


NESTING_DEPTH = 100_000
NESTED_XML = b"<a>" * NESTING_DEPTH + b"</a>" * NESTING_DEPTH
NESTED_JSON = b'{"type": "FeatureCollection", "features": [], "a":' + b"[" * NESTING_DEPTH + b"]" * NESTING_DEPTH + b"}"
NESTED_TOML = b"a = " + b"[" * NESTING_DEPTH + b"]" * NESTING_DEPTH
NESTED_WKT = b'COMPD_CS["a",' * 3000 + b"]" * 3000


def insert_nested_geometry(data):
    blob = (
        b"GP\0\1"
        + struct.pack("<i", 32633)
        + struct.pack("<BII", 1, 7, 1) * NESTING_DEPTH
        + struct.pack("<BII", 1, 7, 0)
    )
    column = "SELECT column_name FROM gpkg_geometry_columns"
    return damage.edit_database(
        data,
        lambda database: database.execute(f"UPDATE crowns SET {database.execute(column).fetchone()[0]} = ?", [blob]),
    )


def make_tag_patch(**values):
    def apply_patch(data):
        with tifffile.TiffFile(copy := io.BytesIO(data)) as file:
            for name, value in values.items():
                file.pages[0].tags[name].overwrite(value, dtype="I")
            return copy.getvalue()

    return apply_patch


def make_byte_patch(offset, replacement):
    return lambda data: data[:offset] + replacement + data[offset + len(replacement) :]


def make_huge_image_patch(image_format):
    def apply_patch(_):
        Image.new("1", (30_000, 30_000)).save(file := io.BytesIO(), image_format)
        return file.getvalue()

    return apply_patch


def make_member_patch(name, *chunks):
    return lambda data: damage.replace_member(data, name, chunks)


def inflate_laz_layer_size(data):
    points_start, point_bytes = struct.unpack_from("<I", data, 96)[0], struct.unpack_from("<H", data, 105)[0]
    return make_byte_patch(points_start + 8 + point_bytes + 4, b"\xff" * 4)(data)


SHEET = "xl/worksheets/sheet1.xml"
DISTANT_CELLS = b'<row r="1"><c r="A1"><v>1</v></c></row><row r="1000000"><c r="CU1000000"><v>1</v></c></row>'
REPEATED_CELLS = (
    b'<office:document-content><table:table table:name="a"><table:table-row table:number-rows-repeated="1000000">'
    b'<table:table-cell table:number-columns-repeated="99" office:value-type="string"><text:p>birch</text:p>'
    b"</table:table-cell></table:table-row></table:table></office:document-content>"
)
# File name, replacement bytes or patch function, and expected substring of the error.
OVERSIZED_CASES = [
    *[
        (name, NESTED_XML, "nested")
        for name in ["plot.png.aux.xml", "voc.xml", "arbaro.xml", "mosaic.vrt", "boundary.kml"]
    ],
    *[(name, NESTED_JSON, "recursion") for name in ["crowns.geojson", "coco.json", "machine.json"]],
    *[(name, NESTED_TOML, "recurs") for name in ["species.toml", "recipe.toml", "playlist.toml", "scene/scene.toml"]],
    ("width.toml", b"[" + b"a." * NESTING_DEPTH + b"a]", "recurs"),
    (
        "scene/scene.toml",
        lambda data: re.sub(rb"metres_per_unit.*", b"metres_per_unit = [1e-30, 1]", data),
        "pixel size",
    ),
    ("forest/terrain.json", b'{"corner_m": [0, 0], "step_m": 0, "columns": 2, "heights_m": [0, 0, 0, 0]}', "grid"),
    ("boundary.geojson", lambda data: re.sub(rb"5999999\.\d+", b"1e300", data, count=1), "off the image's map"),
    ("plot.prj", NESTED_WKT, "coordinate system"),
    ("crowns.gpkg", insert_nested_geometry, "deep"),
    ("stems.xlsx", make_member_patch(SHEET, *[b" " * (1 << 20)] * 600), "unpacks to over"),
    (
        "stems.xlsx",
        make_member_patch(SHEET, b"<worksheet><sheetData>", DISTANT_CELLS, b"</sheetData></worksheet>"),
        "cells",
    ),
    ("stems.ods", make_member_patch("content.xml", REPEATED_CELLS), "cells"),
    ("webp.tif", make_tag_patch(ImageWidth=4_000_000_000), "pixels"),
    ("webp.tif", make_tag_patch(ImageWidth=900_000, ImageLength=900_000), "damaged"),
    ("webp.tif", make_tag_patch(TileWidth=1 << 20, TileLength=1 << 20), "-co TILED=YES"),
    ("plot.png", make_huge_image_patch("PNG"), "pixels"),
    ("cloud.las", make_byte_patch(107, b"\xff" * 4), "limit"),
    ("cloud.laz", inflate_laz_layer_size, "longer than the file"),
    ("crowns.dbf", make_byte_patch(4, b"\xff\xff\xff\x7f"), "damaged"),
    ("crowns.shp", make_byte_patch(148, b"\xff\xff\xff\x7f"), "damaged"),
]


@pytest.mark.parametrize(
    ("name", "patch", "expected_message"), OVERSIZED_CASES, ids=[case[0] for case in OVERSIZED_CASES]
)
def test_oversized_input_is_rejected(valid_inputs, name, patch, expected_message):
    result, _ = run_reader(valid_inputs, name, patch((valid_inputs / name).read_bytes()) if callable(patch) else patch)
    assert result.returncode == 1 and has_exited_cleanly(result) and expected_message in result.stderr[-600:], (
        result.stderr[-600:]
    )
    assert len(result.stderr) < 2000
