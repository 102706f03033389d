"""Reads each input format with a third-party library, to distinguish corrupt files from valid, modified ones."""

import contextlib
import json
import sqlite3
import subprocess
import tomllib
from xml.etree import ElementTree

import laspy
import onnxruntime


def run_checked_command(*command):
    """Returns the stdout of the GDAL `command`, which must report no error."""
    result = subprocess.run(command, capture_output=True, timeout=120)
    if result.returncode or b"ERROR" in result.stderr or b"libjpeg" in result.stderr:
        raise ValueError(result.stderr.decode(errors="replace")[:300])
    return result.stdout


def read_raster(path):
    return run_checked_command("gdalinfo", "-checksum", "-json", path)


def read_layers(path):
    return run_checked_command("ogrinfo", "-ro", "-al", path)


def read_geopackage(path):
    with contextlib.closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
        database.text_factory = bytes
        tables = database.execute("SELECT name FROM sqlite_master WHERE name LIKE 'gpkgext_crownscape%'").fetchall()
        return read_layers(path), [database.execute(f"SELECT * FROM {name.decode()}").fetchall() for (name,) in tables]


def read_cloud(path):
    cloud = laspy.read(path)
    if len(cloud.points) != cloud.header.point_count:
        raise ValueError("the cloud is truncated")
    header = cloud.header
    return cloud.points.array.tobytes(), repr(
        [header.scales, header.offsets, header.mins, header.maxs, cloud.points.array.dtype]
    )


def read_onnx(path):
    onnxruntime.InferenceSession(path)
    return path.read_bytes()


READERS_BY_SUFFIX = {
    **dict.fromkeys([".tif", ".jpg", ".png", ".vrt"], read_raster),
    **dict.fromkeys([".geojson", ".kml", ".xlsx", ".ods"], read_layers),
    **dict.fromkeys([".shp", ".shx", ".dbf"], lambda path: read_layers(path.with_suffix(".shp"))),
    **dict.fromkeys([".las", ".laz"], read_cloud),
    ".msk": lambda path: (read_raster(path), read_raster(path.with_suffix(""))),
    ".wld": lambda path: [float(line) for line in path.read_text().split()],
    ".prj": lambda path: run_checked_command("gdalsrsinfo", "-o", "wkt1", path),
    ".gpkg": read_geopackage,
    ".onnx": read_onnx,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".toml": lambda path: tomllib.loads(path.read_text()),
    ".xml": lambda path: ElementTree.tostring(ElementTree.parse(path).getroot()),
    ".csv": lambda path: path.read_bytes().splitlines(),
}


def read_contents(path):
    """Returns a comparable form of the values in `path`, or the exception if its reader rejects the file."""
    try:
        return READERS_BY_SUFFIX[path.suffix](path)
    except Exception as error:
        return error
