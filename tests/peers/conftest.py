"""Fixtures and helpers for the tests that check crownscape's output with third-party programs."""

import csv
import json
import os
import shlex
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARY = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "release" / "crownscape"


def run_gdal(command, directory, stdin=None):
    """Runs the GDAL command line `command` in `directory`, and returns its stdout."""
    result = subprocess.run(shlex.split(command), cwd=directory, input=stdin, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_trees(scene_directory):
    """Returns the rows of trees.csv."""
    with open(scene_directory / "trees.csv") as file:
        return list(csv.DictReader(file))


def read_trees_by_id(scene_directory):
    return {int(row["id"]): row for row in read_trees(scene_directory)}


def wait_until(condition, timeout_s=90, interval_s=0.2):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"condition not met within {timeout_s} s"
        time.sleep(interval_s)


@pytest.fixture
def crownscape(tmp_path):
    def run_command(*arguments, **environment):
        command = [BINARY, *map(str, arguments), "--json"]
        result = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return run_command


@pytest.fixture
def shared():
    directory = ROOT.parent / "shared"
    if not directory.exists():
        pytest.skip("needs the measured data in ../shared")
    return directory
