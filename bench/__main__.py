"""Prints the overhead of tsugi and nginx as a Markdown table."""

import argparse
import os
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import footprint, ledger, load
from bench.proxies import BenchError, BenchOptions
from bench.table import TABLE_HEADER, Row
from bench.workloads import FORWARDING_WORKLOADS, GATEWAY_ONLY_WORKLOADS

TOOLS = ("nginx", "wrk", "openssl", "redis-server")

MEASUREMENTS: dict[str, Callable[[BenchOptions], list[Row]]] = {
    **{name: partial(load.measure_forwarding, workload) for name, workload in FORWARDING_WORKLOADS.items()},
    "latency": load.measure_added_latency,
    "open": partial(footprint.measure_open_streams, tls=False),
    "open-tls": partial(footprint.measure_open_streams, tls=True),
    "start": footprint.measure_startup,
    **{
        name: partial(load.measure_gateway_only, workload)
        for name, workload in GATEWAY_ONLY_WORKLOADS.items()
    },
    "ledger": ledger.measure_totals,
}


def parse_positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=MEASUREMENTS, default=list(MEASUREMENTS), help="default: all"
    )
    parser.add_argument("--rounds", type=parse_positive_int, default=5, help="for each proxy (default: 5)")
    parser.add_argument(
        "--seconds", type=parse_positive_int, default=1, help="length of a round (default: 1)"
    )
    parser.add_argument("--tsugi", type=Path, required=True, help="the program (default: the release build)")
    return parser.parse_args()


def run_benchmarks(arguments: argparse.Namespace) -> None:
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise BenchError("two cores are needed: one for the proxy, and one for the load")
    if missing := [tool for tool in TOOLS if shutil.which(tool) is None]:
        raise BenchError(f"not on PATH: {', '.join(missing)}")
    options = BenchOptions(
        arguments.tsugi.resolve(), cores[-1], cores[0], arguments.rounds, arguments.seconds
    )
    # The upstream's thread and wrk inherit this CPU affinity.
    os.sched_setaffinity(0, {options.load_core})

    print(TABLE_HEADER, flush=True)
    for name in arguments.only:
        print(*MEASUREMENTS[name](options), sep="\n", flush=True)


if __name__ == "__main__":
    try:
        run_benchmarks(parse_arguments())
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")
