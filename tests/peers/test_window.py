"""End-to-end tests of the viewer window under Xvfb, with input from xdotool."""

import os
import subprocess
import time

import numpy as np
import pytest
from conftest import BINARY, read_trees_by_id, run_gdal, wait_until
from PIL import ImageGrab

# The centre of the canvas in a 1000 by 640 window.
CANVAS_CENTRE = (377, 320)
KEEP_THE_FILES_BUTTON = (400, 366)
STEMS = "id,x,y,species,dbh_cm,height_m,crown_width_m\n1,-20,-20,oak,30,12,6\n2,0,0,oak,40,14,12\n3,20,20,oak,30,12,6\n"


def execute_sql(statement, directory):
    run_gdal(f'ogrinfo -q scene/trees.gpkg -sql "{statement}"', directory)


class XvfbSession:
    def __init__(self, directory):
        self.directory, self.processes, self.display_number = directory, [], None
        self.start_display()

    def start_display(self):
        display_argument = [f":{self.display_number}"] if self.display_number else []
        command = [
            "Xvfb",
            *display_argument,
            "-displayfd",
            "1",
            "-screen",
            "0",
            "1000x640x24",
            "-nolisten",
            "tcp",
            "-noreset",
        ]
        self.display = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
        self.processes.append(self.display)
        self.display_number = self.display.stdout.readline().strip()
        self.environment = os.environ | {"DISPLAY": f":{self.display_number}"}

    def run_xdotool(self, *arguments):
        return subprocess.run(
            ["xdotool", *map(str, arguments)], env=self.environment, capture_output=True, text=True
        ).stdout

    def start_viewer(self, *arguments):
        command = [BINARY, "view", *arguments, "--size", "1000x640", "--quality", "low"]
        with open(self.directory / "log", "w") as log:
            self.processes.append(subprocess.Popen(command, cwd=self.directory, env=self.environment, stderr=log))
        return self.processes[-1]

    def read_log(self):
        return (self.directory / "log").read_text()

    def wait_for_title(self, title):
        wait_until(lambda: self.run_xdotool("search", "--name", "crownscape", "getwindowname").strip() == title)
        self.run_xdotool("search", "--name", "crownscape", "windowfocus")

    def send_input(self, *arguments):
        """Sends one xdotool input, then sleeps for a few software-rendered frames."""
        self.run_xdotool(*arguments)
        time.sleep(1.5)


@pytest.fixture
def xvfb(tmp_path, crownscape):
    (tmp_path / "stems.csv").write_text(STEMS)
    crownscape("import", "stems.csv", "-o", "scene")
    xvfb = XvfbSession(tmp_path)
    yield xvfb
    for process in reversed(xvfb.processes):
        process.terminate()
        process.wait()


def test_open_pick_edit_undo_save_and_reopen(xvfb, tmp_path):
    for statement in ["ALTER TABLE stems ADD COLUMN owner TEXT", "UPDATE stems SET owner = 'parish'"]:
        execute_sql(statement, tmp_path)
    viewer = xvfb.start_viewer("--camera", "top")
    xvfb.wait_for_title("Demo forest - crownscape")
    xvfb.send_input("mousemove", *CANVAS_CENTRE)
    xvfb.send_input("key", "ctrl+o")
    xvfb.send_input("type", "scene")
    xvfb.send_input("key", "Return")
    xvfb.wait_for_title("scene - crownscape")
    xvfb.send_input("click", 1)
    xvfb.send_input("key", "Delete")
    xvfb.wait_for_title("*scene - crownscape")
    xvfb.send_input("key", "ctrl+s")
    xvfb.wait_for_title("scene - crownscape")
    assert list(read_trees_by_id(tmp_path / "scene")) == [1, 3]

    xvfb.send_input("key", "ctrl+z", "m")
    for step in [("mousedown", 1), ("mousemove_relative", 30, 0), ("mousemove_relative", 30, 0), ("mouseup", 1)]:
        xvfb.send_input(*step)
    xvfb.wait_for_title("*scene - crownscape")
    xvfb.send_input("key", "ctrl+s")
    xvfb.wait_for_title("scene - crownscape")
    moved = read_trees_by_id(tmp_path / "scene")[2]
    assert 4 < float(moved["x"]) < 9 and abs(float(moved["y"])) < 0.2 and moved["owner"] == "parish"
    viewer.terminate()
    viewer.wait()

    xvfb.start_viewer("scene", "--camera", "top")
    xvfb.wait_for_title("scene - crownscape")
    xvfb.send_input("key", "k")
    xvfb.send_input("click", 1)
    xvfb.wait_for_title("*scene - crownscape")
    xvfb.send_input("key", "ctrl+s")
    xvfb.wait_for_title("scene - crownscape")
    assert [row["thinning"] for row in read_trees_by_id(tmp_path / "scene").values()] == ["", "cut", ""]
    listing = run_gdal("ogrinfo -q scene/trees.gpkg stems", tmp_path)
    assert listing.count("owner (String) = parish") == 3


def test_a_save_merges_a_gis_edit_and_prompts_on_a_conflict(xvfb, tmp_path):
    xvfb.start_viewer("scene", "--camera", "top")
    xvfb.wait_for_title("scene - crownscape")
    execute_sql("UPDATE stems SET dbh_cm = 55 WHERE id = 2", tmp_path)
    for step in [("mousemove", *CANVAS_CENTRE), ("key", "k"), ("click", 1)]:
        xvfb.send_input(*step)
    xvfb.wait_for_title("*scene - crownscape")
    xvfb.send_input("key", "ctrl+s")
    xvfb.wait_for_title("scene - crownscape")
    assert [read_trees_by_id(tmp_path / "scene")[2][column] for column in ["thinning", "dbh_cm"]] == ["cut", "55"]

    execute_sql("UPDATE crowns SET thinning = 'retain' WHERE id = 2", tmp_path)
    xvfb.send_input("click", 1)
    xvfb.wait_for_title("*scene - crownscape")
    xvfb.send_input("key", "ctrl+s")
    xvfb.send_input("mousemove", *KEEP_THE_FILES_BUTTON)
    assert read_trees_by_id(tmp_path / "scene")[2]["thinning"] == "cut"
    xvfb.send_input("click", 1)
    xvfb.wait_for_title("scene - crownscape")
    assert read_trees_by_id(tmp_path / "scene")[2]["thinning"] == "retain"


def test_the_kiosk_skips_an_invalid_scene_restarts_after_display_loss_and_requires_the_pin(xvfb, tmp_path):
    scenes = "".join(f'[[scene]]\npath = "{path}"\nseconds = 600\n' for path in ["missing", "scene"])
    (tmp_path / "show.toml").write_text(f'staff_pin = "42"\n{scenes}')
    kiosk = xvfb.start_viewer("show.toml", "--kiosk")
    wait_until(lambda: "Showing scene" in xvfb.read_log())
    assert "Skipping a scene: missing" in xvfb.read_log()

    xvfb.display.terminate()
    xvfb.display.wait()
    wait_until(lambda: "will start again" in xvfb.read_log())
    xvfb.start_display()
    wait_until(lambda: xvfb.read_log().count("Showing scene") == 2)
    xvfb.wait_for_title("crownscape kiosk")
    time.sleep(4)
    for step in [("key", "Escape", "Delete", "ctrl+q"), ("key", "ctrl+shift+q"), ("type", "24")]:
        xvfb.send_input(*step)
    assert kiosk.poll() is None
    xvfb.send_input("key", "ctrl+shift+q")
    xvfb.send_input("type", "42")
    assert kiosk.wait(60) == 0


def test_the_embedding_example_shows_a_sphere_under_trees(xvfb, tmp_path, crownscape):
    # The scene's origin is the median position, (0, 0), so no trunk is between it and the camera.
    rows = "x,y,species,height_m\n-15,-15,oak,8\n-6,-9,oak,8\n0,15,oak,8\n4,0,oak,10\n15,10,oak,8\n"
    (tmp_path / "grove.csv").write_text(rows)
    crownscape("import", "grove.csv", "-o", "grove")
    example = BINARY.parent / "examples" / "embed"
    xvfb.processes.append(subprocess.Popen([example, "grove"], cwd=tmp_path, env=xvfb.environment))

    def is_scene_visible():
        assert xvfb.processes[-1].poll() is None
        red, green, blue = np.asarray(ImageGrab.grab(xdisplay=xvfb.environment["DISPLAY"]), float).transpose(2, 0, 1)
        is_sphere, is_foliage = red > 1.6 * green + 20, (green > 1.1 * red) & (green > 1.3 * blue)
        # The horizon is at row 495, and the example's own birch is left of column 600.
        return is_sphere[400:560, 560:720].mean() > 0.3 and is_foliage[:350, 700:].mean() > 0.1

    wait_until(is_scene_visible, timeout_s=240, interval_s=2)
