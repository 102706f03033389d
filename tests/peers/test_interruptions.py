"""Injects a kill or an error at every file operation of an overwrite, and tests restricted output directories."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from conftest import BINARY, ROOT

NOBODY = 65534


@pytest.fixture(scope="session")
def fault_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "fault_injection.so"
    source = Path(__file__).with_name("fault_injection.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path, "-ldl"], check=True)
    return path


@pytest.fixture
def inputs(tmp_path, crownscape):
    for name, count, crs in [("old", 3, "EPSG:32611"), ("new", 4, "EPSG:25832")]:
        rows = "".join(f"{500000 + 7 * index},{5400000 + 5 * (index % 2)},{20 + index}\n" for index in range(count))
        (tmp_path / f"{name}.csv").write_text(f"x,y,dbh_cm\n{rows}")
        crownscape("import", f"{name}.csv", "--crs", crs, "-o", f"{name}-scene")
    return tmp_path


def read_files(directory):
    """Returns the contents of each non-hidden file, by relative path."""
    paths = [path.relative_to(directory) for path in directory.rglob("*") if path.is_file()]
    visible = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    return {str(path): (directory / path).read_bytes() for path in visible}


def list_staging_directories(directory):
    return [path for path in directory.rglob(".crownscape-*") if path.is_dir()]


def interrupt_at_each_operation(directory, fault_library, mode, command):
    """Yields the result of `command` with a fault at each operation in turn, on a fresh copy of `directory`/out."""
    output, original, marker = directory / "out", directory / "original", directory / "marker"
    shutil.copytree(output, original)
    fault = {"LD_PRELOAD": fault_library, "FAULT_DIRECTORY": output, "FAULT_MODE": mode, "FAULT_MARKER": marker}
    for index in itertools.count(1):
        shutil.rmtree(output)
        shutil.copytree(original, output)
        environment = os.environ | fault | {"FAULT_INDEX": str(index)}
        arguments = [BINARY, *command.split(), "--overwrite"]
        result = subprocess.run(arguments, cwd=directory, env=environment, capture_output=True, text=True)
        if not marker.exists():
            assert result.returncode == 0 and index > 10, result.stderr
            return
        marker.rmdir()
        assert result.returncode in ([-signal.SIGKILL] if mode == "kill" else [0, 1]), (index, result.stderr)
        yield result


@pytest.mark.parametrize("mode", ["kill", "once", "full"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_an_interrupted_overwrite_leaves_the_old_scene_or_the_new_one(
    inputs, crownscape, fault_library, mode, is_edited
):
    def open_scene(path):
        crownscape("export", path, "-o", "crowns.geojson", "--overwrite")
        return (inputs / "crowns.geojson").read_text(), read_files(inputs / path)

    scene, command = inputs / "out", "import new.csv --crs EPSG:25832 -o out"
    shutil.copytree(inputs / "old-scene", scene)
    (scene / "notes.txt").write_text("mine")
    if is_edited:
        subprocess.run(["ogrinfo", scene / "trees.gpkg", "-sql", "UPDATE stems SET dbh_cm = 77"], check=True)
    shutil.copytree(scene, inputs / "expected")
    crownscape(*command.split()[:-1], "expected", "--overwrite")
    versions, seen_versions = [open_scene("out"), open_scene("expected")], set()
    assert ("previous-1/trees.gpkg" in versions[1][1]) == is_edited
    for result in interrupt_at_each_operation(inputs, fault_library, mode, command):
        version = versions.index(open_scene("out"))
        assert result.returncode < 0 or version == 1 - result.returncode, result.stderr
        seen_versions.add(version)
    assert seen_versions == {0, 1}


@pytest.mark.parametrize("mode", ["kill", "full"])
@pytest.mark.parametrize(
    "command",
    [
        "export {}-scene -o out/crowns.geojson",
        "export {}-scene -o out/crowns.shp",
        "export {}-scene -o out/scan.las --density 0.5",
        "export {}-scene -o out/scan.laz --density 0.5",
        "export {}-scene -o out/trees.glb --triangles 30",
        "export {}-scene -o out/trees.obj --triangles 30",
        "export {}-scene -o out/tileset.json --detail far",
    ],
)
def test_an_interrupted_export_never_mixes_versions(inputs, crownscape, fault_library, mode, command):
    versions = []
    for name in ["new", "old"]:
        shutil.rmtree(inputs / "out", ignore_errors=True)
        crownscape(*command.format(name).split())
        versions.append(read_files(inputs / "out"))
    for result in interrupt_at_each_operation(inputs, fault_library, mode, command.format("new")):
        files = read_files(inputs / "out")
        if mode == "kill" and len(versions[0]) > 1:
            # Multiple files cannot be renamed atomically, so the main file is absent until the others are written.
            is_incomplete = Path(command.split()[3]).name not in files
            assert files in versions or is_incomplete and any(files.items() <= version.items() for version in versions)
        else:
            assert files in versions if mode == "kill" else files == versions[result.returncode], result.stderr


def test_the_next_run_removes_stale_staging_directories(inputs, crownscape, fault_library):
    crownscape("export", "old-scene", "-o", "out/crowns.shp")
    has_seen_staging = False
    for _ in interrupt_at_each_operation(inputs, fault_library, "kill", "export new-scene -o out/crowns.shp"):
        has_seen_staging |= bool(list_staging_directories(inputs / "out"))
        crownscape("export", "new-scene", "-o", "out/crowns.shp", "--overwrite")
        assert not list_staging_directories(inputs / "out")
    assert has_seen_staging


COMMANDS = ["import new.csv", "reconstruct plot.tif", "reconstruct plot.tif --shard 0/1", "synth --images 1 --size 64"]


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_written_under_a_read_only_parent(inputs, command):
    # Root ignores permissions, and another user cannot access pytest's directories or the binary's.
    with tempfile.TemporaryDirectory() as name, open(BINARY, "rb") as binary:
        parent = Path(name)
        for source in [inputs / "new.csv", ROOT / "tests/fixtures/0.1.0/inputs/plot.tif"]:
            shutil.copy(source, parent)
        (parent / "out").mkdir()
        (parent / "out").chmod(0o777)
        parent.chmod(0o555)
        user = {"user": NOBODY, "group": NOBODY} if os.getuid() == 0 else {}
        options = {"executable": f"/proc/self/fd/{binary.fileno()}", "pass_fds": [binary.fileno()], "cwd": parent}
        for _ in range(2):
            subprocess.run(["crownscape", *command.split(), "-o", "out", "--overwrite"], check=True, **options, **user)
        assert read_files(parent / "out") and not list_staging_directories(parent)


@pytest.mark.parametrize("command", COMMANDS)
def test_output_is_written_to_a_mount_point(inputs, command):
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", inputs], capture_output=True).returncode:
        pytest.skip("needs permission to mount a file system")
    shutil.copy(ROOT / "tests/fixtures/0.1.0/inputs/plot.tif", inputs)
    run = f'"$0" {command} -o out --overwrite >/dev/null'
    script = f"mkdir out && mount -t tmpfs none out && {run} && {run} && ls -A out"
    names = subprocess.check_output(["unshare", "-rm", "sh", "-c", script, BINARY], cwd=inputs, text=True).split()
    assert len(names) > 2 and [name for name in names if name.startswith(".")] == [".crownscape-checksums"]
