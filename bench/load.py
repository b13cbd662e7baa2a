"""Measures CPU time and latency under load from wrk."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

from bench import proxies
from bench.proxies import BenchEnvironment, BenchError, BenchOptions, Launcher, Server, create_environment
from bench.table import Row, format_number, make_comparison_row
from bench.workloads import SMALL, Workload

ROUTE = "/v1/chat/completions"
WARM_UP_SECONDS = 1
# Delay for the ledger's last batch to be written, so that its CPU time is counted.
LEDGER_FLUSH_SECONDS = 0.3
TARGET_RATIO = 1.5
# Above about this size, memory allocation accounts for much of nginx's CPU time.
LARGE_BODY_BYTES = 128_000

Subject = TypeVar("Subject")
Result = TypeVar("Result")


@dataclass(frozen=True)
class RoundResult:
    replies: int
    failed: int
    # Microseconds.
    p50: int
    p99: int


def run_wrk(environment: BenchEnvironment, port: int, connections: int, seconds: int) -> RoundResult:
    request, reply = environment.directory / "request", environment.directory / "reply"
    if not request.exists():
        request.write_bytes(environment.workload.request)
        reply.write_bytes(environment.workload.expected)
    command = [
        *("wrk", "--threads=1", f"--connections={connections}", f"--duration={seconds}s"),
        *("--timeout=10s", f"--script={Path(__file__).with_name('load.lua')}"),
        *(f"http://127.0.0.1:{port}{ROUTE}", "--", str(request), str(reply), environment.workload.header),
    ]
    output = subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=seconds + 30).stdout
    result = RoundResult(**json.loads(output.splitlines()[-1]))
    if result.failed or not result.replies:
        raise BenchError(
            f"{environment.workload.title}: {result.replies} replies, and {result.failed} failures"
        )
    return result


def warm_up(environment: BenchEnvironment, proxy: Server) -> None:
    run_wrk(environment, proxy.port, environment.workload.connections, WARM_UP_SECONDS)
    time.sleep(LEDGER_FLUSH_SECONDS)


def measure_cpu_microseconds(environment: BenchEnvironment, proxy: Server) -> float:
    """Returns the CPU time per event for a paced stream, otherwise per request."""
    workload, upstream = environment.workload, environment.upstream
    calls, writes, cpu = upstream.calls, upstream.writes_sent, proxy.get_cpu_seconds()
    replies = run_wrk(environment, proxy.port, workload.connections, environment.options.seconds).replies
    time.sleep(LEDGER_FLUSH_SECONDS)
    calls = upstream.calls - calls
    # Each connection may have a request in flight when the round ends. Further calls are retries.
    if not 0 <= calls - replies * workload.calls_per_reply <= workload.connections * workload.calls_per_reply:
        raise BenchError(f"{workload.title}: {proxy.name} made {calls} calls for {replies} replies")
    units = upstream.writes_sent - writes if workload.reply.chunk_interval else replies
    return 1e6 * (proxy.get_cpu_seconds() - cpu) / units


def run_interleaved(
    subjects: Sequence[Subject], rounds: int, run: Callable[[Subject], Result]
) -> list[list[Result]]:
    """Returns each subject's results. Reverses the order each round, so that drift affects all equally."""
    results: list[list[Result]] = [[] for _ in subjects]
    order = list(range(len(subjects)))
    for _ in range(rounds):
        for index in order:
            results[index].append(run(subjects[index]))
        order.reverse()
    return results


def measure_forwarding(workload: Workload, options: BenchOptions) -> list[Row]:
    baselines: dict[str, Launcher] = {"": proxies.start_nginx}
    if len(workload.request) > LARGE_BODY_BYTES:
        baselines = {
            ", plain nginx": partial(proxies.start_nginx, tuned=False),
            ", tuned nginx": proxies.start_nginx,
        }
    with create_environment(workload, options) as environment, ExitStack() as stack:
        servers = [
            stack.enter_context(launch(environment)) for launch in (*baselines.values(), proxies.start_tsugi)
        ]
        for server in servers:
            warm_up(environment, server)
        *nginx_results, tsugi_results = run_interleaved(
            servers, options.rounds, lambda proxy: measure_cpu_microseconds(environment, proxy)
        )
    return [
        make_comparison_row(workload.title + label_suffix, "CPU, µs", rounds, tsugi_results, TARGET_RATIO)
        for label_suffix, rounds in zip(baselines, nginx_results, strict=True)
    ]


def measure_added_latency(options: BenchOptions) -> list[Row]:
    with (
        create_environment(SMALL, options) as environment,
        proxies.start_nginx(environment) as nginx,
        proxies.start_tsugi(environment) as tsugi,
    ):
        ports = (environment.upstream.port, nginx.port, tsugi.port)
        direct, *proxied = run_interleaved(
            ports, options.rounds, lambda port: run_wrk(environment, port, 1, options.seconds)
        )

    def make_row(percentile: str, target: float | None) -> Row:
        direct_latency = median(getattr(result, percentile) for result in direct)
        nginx_results, tsugi_results = (
            [getattr(result, percentile) - direct_latency for result in rounds] for rounds in proxied
        )
        return make_comparison_row(
            "1 KB request, one connection", f"Added {percentile}, µs", nginx_results, tsugi_results, target
        )

    return [make_row("p50", TARGET_RATIO), make_row("p99", None)]


def measure_gateway_only(workload: Workload, options: BenchOptions) -> list[Row]:
    with create_environment(workload, options) as environment, proxies.start_tsugi(environment) as tsugi:
        warm_up(environment, tsugi)
        cpu = measure_cpu_microseconds(environment, tsugi)
        latency = run_wrk(environment, tsugi.port, 1, options.seconds).p50
    return [Row(workload.title, "CPU; p50, µs", tsugi=f"{format_number(cpu)}; {format_number(latency)}")]
