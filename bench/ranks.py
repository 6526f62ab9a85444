#!/usr/bin/env python3
"""Time a model over local ranks beside one process, or project it onto a cluster."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import median
from typing import Any

LAUNCH = Path(__file__).resolve().parents[1] / "tests/mpi/launch"
LINKS = {"10 Gbit/s": (10_000, 30), "100 Gbit/s": (100_000, 5)}  # Mbit/s, microseconds
PREFILL = 512


def gantry(build: Path, servers: int, settings: dict[str, str], *words: object) -> Any:
    command = [build / "gantry", *words, "--json"]
    if servers:
        command = [LAUNCH, "-n", 1, *command, ":", "-n", servers]
        command.append(build / "gantry-serve")
    environment = {**os.environ, "GANTRY_BACKENDS": "-cuda,-opencl,-vulkan", **settings}
    done = subprocess.run(
        [str(word) for word in command],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        sys.exit(f"gantry {words[0]} failed:\n{done.stderr[-2000:]}")
    return json.loads(done.stdout)


def stages(layers: int, ranks: int) -> dict[str, str]:
    """An equal run of layers on each rank. The embedding and the output stay on rank 0."""
    devices = ["cpu"] + [f"mpi:{index}" for index in range(ranks - 1)]
    wishes = ["token_embd.*=cpu", "output*=cpu"]
    for layer in range(layers):
        device = devices[layer * ranks // layers]
        wishes += [f"blk.{layer}.*={device}", f"keys.{layer}={device}"]
        wishes.append(f"values.{layer}={device}")
    return {"GANTRY_STRATEGY": "preferred", "GANTRY_PREFER": ",".join(wishes)}


def measure(options: argparse.Namespace) -> None:
    split = stages(options.layers, options.ranks)
    setups: dict[str, tuple[int, dict[str, str]]] = {
        "one process": (0, {}),
        "shared memory": (options.ranks - 1, {**split, "TRANSPORT": "vader"}),
        "loopback TCP": (options.ranks - 1, {**split, "TRANSPORT": "tcp"}),
    }
    words = ["bench", options.model, "--prefill", options.prefill, "--decode", 16]
    runs: dict[str, list[Any]] = {name: [] for name in setups}
    for _ in range(options.rounds):
        for name, (servers, settings) in setups.items():
            runs[name].append(gantry(options.build, servers, settings, *words))
    for part in ["prefill", "decode"] if options.prefill else ["decode"]:
        rates = {n: [run[f"{part}_tokens_per_s"] for run in runs[n]] for n in runs}
        for name, each in rates.items():
            ratio = median(each) / median(rates["one process"])
            print(
                f"{part:<8}{name:<15}{median(each):8.1f} tokens/s  {ratio:.2f}x"
                f"  ({min(each):.1f} to {max(each):.1f})"
            )


def project(options: argparse.Namespace) -> None:
    """Each host is like this machine, and the links are stated in place of measured."""
    print("hosts  link        splits   decode  prefill  (tokens/s, by the cost model)")
    for hosts in [1, 2, 4, 8, 16]:
        for link, (megabits, microseconds) in LINKS.items():
            settings = stages(options.layers, hosts)
            settings["GANTRY_MPI_BANDWIDTH"] = str(megabits)
            settings["GANTRY_MPI_LATENCY"] = str(microseconds)
            words = ["plan", options.model, "--context", PREFILL, "--batch"]
            decode, prefill = (
                gantry(options.build, hosts - 1, settings, *words, batch)
                for batch in (1, PREFILL)
            )
            print(
                f"{hosts:5}  {link:<12}{len(decode['splits']):6}"
                f"{1 / decode['estimated_seconds']:9.1f}"
                f"{PREFILL / prefill['estimated_seconds']:9.1f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a GGUF file")
    parser.add_argument("--layers", type=int, required=True, help="of the model")
    parser.add_argument("--build", type=Path, default=Path("build"))
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prefill", type=int, default=0, help="tokens; 0 skips it")
    parser.add_argument("--project", action="store_true", help="for 2 to 16 hosts")
    options = parser.parse_args()
    (project if options.project else measure)(options)


if __name__ == "__main__":
    main()
