"""Runs a command and measures its wall time and peak memory."""

from __future__ import annotations

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any

import onnxruntime

Metrics = dict[str, Any]

REPEAT_COUNT = 3
ONNX_RUNTIME_LIBRARY = str(next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*")))


def time_command(*command: object, engine: str = "builtin") -> Metrics:
    """Returns the JSON on the last output line of `command`, with the wall time and peak memory of its process."""
    start_time = time.monotonic()
    environment = os.environ | {"CROWNSCAPE_ENGINE": engine, "ORT_DYLIB_PATH": ONNX_RUNTIME_LIBRARY}
    process = subprocess.Popen(
        [str(argument) for argument in command], stdout=subprocess.PIPE, text=True, env=environment
    )
    lines = [line for line in process.stdout or [] if line.startswith("{")]
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return {**json.loads(lines[-1]), "wall_s": time.monotonic() - start_time, "peak_mb": usage.ru_maxrss / 1024}


def time_median_run(*command: object, engine: str = "builtin") -> Metrics:
    runs = (time_command(*command, engine=engine) for _ in range(REPEAT_COUNT))
    return sorted(runs, key=lambda metrics: metrics["wall_s"])[REPEAT_COUNT // 2]
