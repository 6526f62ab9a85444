#!/usr/bin/env python3
"""Runs ONNX's node tests, as test_cases.c does, with only an installed `gantry` and numpy.

The CPU is excluded unless it is the device, so a case passes only if all of it runs there.
Usage: run_cases.py GANTRY DEVICE ARCHIVE [PART-OF-NAME]
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np


def passes(gantry, device, case):
    command = [gantry, "run", case / "model.onnx", "--output-dir", case / "actual"]
    for path in case.glob("in/*.npy"):
        command += ["--input", f"{path.stem}={path}"]
    only = device if device.startswith("cpu") else f"{device},-cpu"
    try:
        environment = {**os.environ, "GANTRY_BACKENDS": only}
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
        for path in case.glob("out/*.npy"):
            actual, expected = np.load(case / "actual" / path.name), np.load(path)
            tolerances = (1e-3, 1e-7) if expected.dtype.kind == "f" else (0, 0)
            np.testing.assert_allclose(actual, expected, *tolerances, strict=True)
    except (subprocess.CalledProcessError, AssertionError) as error:
        print(f"{case.name} fails: {' '.join(str(error).split())[:200]}", flush=True)
        return False
    return True


def main():
    gantry, device, archive, *part = sys.argv[1:]
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadPoolExecutor(os.cpu_count()) as pool,
    ):
        subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
        models = sorted(
            Path(folder).glob(f"*/*{''.join(part)}*/model.onnx".replace("**", "*"))
        )
        results = list(
            pool.map(lambda model: passes(gantry, device, model.parent), models)
        )
    print(f"{device} passes {sum(results)} of {len(results)} cases")
    return 0 if results and sum(results) >= 0.99 * len(results) else 1


if __name__ == "__main__":
    sys.exit(main())
