#!/usr/bin/env python3
"""Time each block format on one device, alone in a random model, and beside a peer.

The exit status is 1 if --least-share or --least-ratio is given and a format misses it.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

REFERENCE = "q4_k"
FORMATS = "q2_k q3_k iq4_xs iq4_nl q4_0 q4_1 q5_0 q5_k q5_1 q6_k q8_0"


class Rates(NamedTuple):
    prefill: float
    decode: float
    bytes_per_s: float = 0


def run(*command: object) -> str:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{words[0]} failed:\n{result.stderr[-2000:]}")
    return result.stdout


def make_model(args: argparse.Namespace, folder: Path, name: str) -> Path:
    path = folder / f"{args.shape}-{args.layers or 'all'}-{name}.gguf"
    layers = ["--layers", args.layers] if args.layers else []
    if not path.exists():
        options = ["--shape", args.shape, "--type", f"pure-{name}", *layers]
        run(args.gantry, "random-model", path, *options)
    return path


def time_gantry(args: argparse.Namespace, model: Path) -> Rates:
    options = ["--prefill", args.prefill, "--decode", args.decode, "-r", args.runs]
    rates = json.loads(run(args.gantry, "bench", model, *options, "--json"))
    decode = rates["decode_tokens_per_s"]
    return Rates(rates["prefill_tokens_per_s"], decode, decode * rates["weight_bytes"])


def time_peer(args: argparse.Namespace, model: Path) -> Rates:
    threads = json.loads(run(args.gantry, "devices", "--json"))["threads"]
    options = ["-p", args.prefill, "-n", args.decode, "-r", args.runs, "-t", threads]
    tests = json.loads(run(args.peer, "-m", model, *options, "-o", "json"))
    return Rates(*(median(test["samples_ts"]) for test in tests))


def measure(args: argparse.Namespace, model: Path) -> tuple[Rates, list[float]]:
    """Gantry's rates, and their ratios to the peer's. The two take turns, since machines drift."""
    ours, ratios = [], []
    for _ in range(args.rounds):
        ours.append(time_gantry(args, model))
        if args.peer:
            theirs = time_peer(args, model)
            ratios.append(
                (ours[-1].prefill / theirs.prefill, ours[-1].decode / theirs.decode)
            )
    medians = Rates(*map(median, zip(*ours, strict=True)))
    return medians, [median(column) for column in zip(*ratios, strict=True)]


def compare(args: argparse.Namespace, folder: Path) -> list[str]:
    """Returns the formats that miss a target."""
    titles = ["prefill", "decode", "GB/s", f"of {REFERENCE}'s"]
    titles += ["prefill/peer", "decode/peer"] if args.peer else []
    print(" " * 8 + "".join(f"{title:>14}" for title in titles))
    missed, bandwidths = [], {}
    for name in args.formats:
        model = make_model(args, folder, name)
        rates, ratios = measure(args, model)
        if not args.models:
            model.unlink()
        bandwidths[name] = rates.bytes_per_s
        share = rates.bytes_per_s / bandwidths.get(REFERENCE, float("nan"))
        figures = [rates.prefill, rates.decode, rates.bytes_per_s / 1e9, share, *ratios]
        print(f"{name:8}" + "".join(f"{x:14.2f}" for x in figures), flush=True)
        if share < args.least_share or any(x < args.least_ratio for x in ratios):
            missed.append(name)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("formats", nargs="*", default=[REFERENCE, *FORMATS.split()], help="in order")
    add("--gantry", default="build/gantry", help="the command")
    add("--device", default="cpu", help="such as cuda:0")
    add("--peer", help="a llama-bench binary")
    add("--models", type=Path, help="a folder in which to keep the models")
    add("--shape", default="1b", help="as for gantry random-model")
    add("--layers", type=int, help="in place of the shape's own number")
    add("--prefill", type=int, default=512, help="tokens")
    add("--decode", type=int, default=32, help="tokens")
    add("--runs", type=int, default=3, help="in each process")
    add("--rounds", type=int, default=1, help="processes of each program")
    add("--least-share", type=float, default=0, help=f"of {REFERENCE}'s bandwidth")
    add("--least-ratio", type=float, default=0, help="to the peer's rates")
    args = parser.parse_args()
    if args.least_share and args.formats[0] != REFERENCE:
        parser.error(f"--least-share needs {REFERENCE} as the first format")
    if args.least_ratio and not args.peer:
        parser.error("--least-ratio needs --peer")
    on_cpu = args.device.lower().startswith("cpu")
    os.environ["GANTRY_BACKENDS"] = args.device + ("" if on_cpu else ",-cpu")
    try:
        with tempfile.TemporaryDirectory() as temporary:
            missed = compare(args, args.models or Path(temporary))
    except OSError as error:
        sys.exit(f"formats.py: {error}")
    if missed:
        sys.exit(f"below the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
