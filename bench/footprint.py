"""Measures start-up time, and memory when idle and with many streams open."""

import resource
import socket
import time
from contextlib import ExitStack
from dataclasses import replace

from bench import proxies
from bench.load import ROUTE, run_interleaved
from bench.proxies import BenchEnvironment, BenchError, BenchOptions, Launcher, Server, create_environment
from bench.table import Row, make_comparison_row
from bench.workloads import ANSWER, OPEN_STREAM, SMALL

MAX_STREAMS = 10_000
# Below the listen backlog of every server.
BATCH_SIZE = 50
# A proxy needs two descriptors for each stream, and tsugi reserves this many.
RESERVED_DESCRIPTORS = 128
IDLE_SECONDS = 0.2


def send_request(environment: BenchEnvironment, proxy: Server) -> socket.socket:
    body = environment.workload.request
    head = (
        f"POST {ROUTE} HTTP/1.1\r\nhost: 127.0.0.1\r\nauthorization: Bearer fake-bench-key\r\n"
        f"content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n"
    )
    client = socket.create_connection(("127.0.0.1", proxy.port), timeout=10)
    client.sendall(head.encode() + body)
    return client


def wait_for_text(client: socket.socket, text: str) -> None:
    received = b""
    while text.encode() not in received:
        chunk = client.recv(4096)
        received += chunk
        if not chunk or not received.startswith(b"HTTP/1.1 200"):
            raise BenchError(f"expected status 200 and {text!r}, received {received!r}")


def measure_single_start(environment: BenchEnvironment, launch: Launcher) -> tuple[float, float]:
    """Returns the time to the first response in ms, and the idle RSS in MB."""
    start_time = time.perf_counter()
    with launch(environment) as proxy, send_request(environment, proxy) as client:
        wait_for_text(client, ANSWER)
        elapsed = time.perf_counter() - start_time
        time.sleep(IDLE_SECONDS)
        return 1e3 * elapsed, proxy.get_resident_bytes() / 1e6


def measure_startup(options: BenchOptions) -> list[Row]:
    with create_environment(SMALL, options) as environment:
        launchers: list[Launcher] = [proxies.start_nginx, proxies.start_tsugi]
        # The first start creates the ledger and warms the page cache.
        run_interleaved(launchers, 1, lambda launch: measure_single_start(environment, launch))
        nginx_results, tsugi_results = run_interleaved(
            launchers, options.rounds, lambda launch: measure_single_start(environment, launch)
        )
    return [
        make_comparison_row(
            workload_title,
            metric,
            [result[index] for result in nginx_results],
            [result[index] for result in tsugi_results],
            2,
        )
        for index, (workload_title, metric) in enumerate(
            [("Start to first answer", "Time, ms"), ("Idle", "Memory, MB")]
        )
    ]


def measure_kb_per_stream(environment: BenchEnvironment, launch: Launcher) -> float:
    with ExitStack() as clients, launch(environment) as proxy:

        def open_batch() -> None:
            for client in [
                clients.enter_context(send_request(environment, proxy)) for _ in range(BATCH_SIZE)
            ]:
                wait_for_text(client, "word2")

        # Excludes the first batch, which includes one-time allocations.
        open_batch()
        before = proxy.get_resident_bytes()
        for _ in range(environment.workload.connections // BATCH_SIZE - 1):
            open_batch()
        time.sleep(IDLE_SECONDS)
        return (proxy.get_resident_bytes() - before) / (environment.workload.connections - BATCH_SIZE) / 1e3


def measure_open_streams(options: BenchOptions, tls: bool) -> list[Row]:
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    streams = min(
        MAX_STREAMS, (descriptors - RESERVED_DESCRIPTORS - BATCH_SIZE) // 2 // BATCH_SIZE * BATCH_SIZE
    )
    costs = []
    for launch in (proxies.start_nginx, proxies.start_tsugi):
        with create_environment(replace(OPEN_STREAM, connections=streams, tls=tls), options) as environment:
            costs.append(measure_kb_per_stream(environment, launch))
    workload_title = f"{streams:,} open streams{', TLS upstream' if tls else ''}"
    return [make_comparison_row(workload_title, "Memory a stream, KB", costs[:1], costs[1:], 1)]
