"""Measures tsugi on default settings against a slow or partly failing provider. Exits with 1 on a miss."""

import argparse
import asyncio
import io
import math
import random
import socket
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from types import SimpleNamespace
from typing import cast

from bench.dialects import DIALECTS
from bench.fault_conditions import CONDITIONS, Condition, Target
from bench.fault_provider import CallRecord, Fault, FaultProvider, make_answer
from bench.proxies import BenchError
from bench.servers import start_server

REQUESTS_PER_SECOND = 30
WARM_UP_REQUEST_COUNT = 300
# The failing key sends this many simultaneous requests each second, so its faults are consecutive.
FAILING_BURST_SIZE = 10
# Traffic has returned when the primary gets this share of one second's requests.
RETURNED_SHARE = 0.9
CHAT = DIALECTS["chat"]
KEYS = {
    "PROVIDER_KEY": "fake-provider-key",
    "MEASURED_KEY": "fake-measured-client-key",
    "FAILING_KEY": "fake-failing-client-key",
}
TABLE_HEADER = (
    "| Condition | Answered | p50, s | p99, s | Calls a request | Fallback calls | Target | Result |\n"
    "|---|---|---|---|---|---|---|---|"
)


@dataclass(frozen=True)
class Measurement:
    # Seconds to the end of each answer, sorted; infinite for an unanswered request.
    latencies: list[float]
    calls_by_model: Counter[str]
    return_seconds: float | None

    def get_answered_share(self) -> float:
        return sum(map(math.isfinite, self.latencies)) / len(self.latencies)

    def get_percentile(self, percent: int) -> float:
        return self.latencies[math.ceil(len(self.latencies) * percent / 100) - 1]

    def get_calls_per_request(self) -> float:
        return self.calls_by_model.total() / len(self.latencies)


def make_settings(condition: Condition, provider_port: int) -> str:
    providers = "\n".join(
        f'{name} = {{ dialect = "chat", base_url = "http://127.0.0.1:{provider_port}/{name}", '
        'api_key_env = "PROVIDER_KEY" }'
        for name in ("primary", "secondary", "fallback")
    )
    pool = '[{ provider = "primary" }, { provider = "secondary", id = "secondary", priority = 2 }]'
    return f"""
server.listen = "127.0.0.1:0"
store.path = "tsugi.db"
keys.measured.key_env = "MEASURED_KEY"
keys.failing.key_env = "FAILING_KEY"

[providers]
{providers}

[models.fallback]
provider = "fallback"

[models.primary]
{f"deployments = {pool}" if condition.has_second_deployment else 'provider = "primary"'}
{'fallbacks = ["fallback"]' if condition.has_fallback else ""}
"""


async def fetch_response(port: int, key: str, prompt: str) -> HTTPResponse:
    body = CHAT.encode_request("primary", [prompt], stream=True, with_tool=False)
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(
            f"POST {CHAT.path} HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\n"
            f"authorization: Bearer {key}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\n\r\n".encode()
            + body
        )
        data = await reader.read()
    response = HTTPResponse(cast(socket.socket, SimpleNamespace(makefile=lambda _: io.BytesIO(data))))
    response.begin()
    return response


async def measure_request(port: int, key: str, prompt: str, start_time: float, timeout: float) -> float:
    """Sends at `start_time`. Returns the seconds from then to a complete answer, or infinity."""
    await asyncio.sleep(start_time - time.monotonic())
    try:
        response = await asyncio.wait_for(fetch_response(port, key, prompt), timeout)
        answer = CHAT.parse_response(response.read(), stream=True)
    except (OSError, HTTPException):
        return math.inf
    if response.status != 200 or answer.finish_status != "complete":
        return math.inf
    if answer.text != make_answer(prompt):
        raise BenchError(f"incorrect answer to {prompt!r}: {answer.text!r}")
    return time.monotonic() - start_time


async def send_requests(
    port: int,
    key: str,
    prompt_word: str,
    count: int,
    timeout: float,
    burst_size: int = 1,
    interval: float = 1 / REQUESTS_PER_SECOND,
) -> list[float]:
    """Open loop: no request waits for an earlier one."""
    start_time = time.monotonic()
    return await asyncio.gather(
        *(
            measure_request(
                port, key, f"{prompt_word} {index}", start_time + index // burst_size * interval, timeout
            )
            for index in range(count)
        )
    )


def compute_return_seconds(calls: list[CallRecord], recovery_time: float) -> float:
    """Returns the time from `recovery_time` to the start of the first second with `RETURNED_SHARE`."""
    times = [
        call.start_time for call in calls if call.model == "primary" and call.start_time >= recovery_time
    ]
    call_count = math.ceil(RETURNED_SHARE * REQUESTS_PER_SECOND)
    windows = zip(times, times[call_count - 1 :], strict=False)
    return next((first - recovery_time for first, last in windows if last - first <= 1), math.inf)


async def measure_condition(condition: Condition, binary: Path, seed: int, directory: Path) -> Measurement:
    generator = random.Random(f"{seed} {condition.name}")
    faulty_words = {"failing" if condition.has_failing_key else "measured"}
    faulty_words |= {"warm-up"} if condition.has_faults_in_warm_up else set()
    recovery_time = math.inf

    def select_fault(prompt_word: str) -> Fault | None:
        is_active = prompt_word in faulty_words and time.monotonic() < recovery_time
        return condition.fault if is_active and generator.random() < condition.fault_rate else None

    provider = FaultProvider(select_fault, generator)
    server = await asyncio.start_server(provider.serve_connection, "127.0.0.1", 0, backlog=1024)
    settings = directory / "tsugi.toml"
    settings.write_text(make_settings(condition, server.sockets[0].getsockname()[1]))
    with (
        closing(server),
        start_server([binary, "serve", "--config", settings], directory / "tsugi.log", env=KEYS) as gateway,
    ):
        port, key, timeout = gateway.port, KEYS["MEASURED_KEY"], condition.timeout_seconds
        if math.inf in await send_requests(port, key, "warm-up", WARM_UP_REQUEST_COUNT, timeout):
            raise BenchError("a warm-up request was not answered")
        recovery_time = time.monotonic() + condition.outage_seconds
        duration_seconds = condition.request_count // REQUESTS_PER_SECOND
        failing_count = FAILING_BURST_SIZE * duration_seconds if condition.has_failing_key else 0
        latencies, _ = await asyncio.gather(
            send_requests(port, key, "measured", condition.request_count, timeout),
            send_requests(
                port, KEYS["FAILING_KEY"], "failing", failing_count, timeout, FAILING_BURST_SIZE, 1
            ),
        )
    calls = provider.calls["measured"]
    return_seconds = compute_return_seconds(calls, recovery_time) if math.isfinite(recovery_time) else None
    return Measurement(sorted(latencies), Counter(call.model for call in calls), return_seconds)


def run_condition(condition: Condition, binary: Path, seed: int) -> Measurement:
    with tempfile.TemporaryDirectory(prefix="tsugi-bench-") as directory:
        return asyncio.run(measure_condition(condition, binary, seed, Path(directory)))


def check_target(target: Target, measurement: Measurement) -> dict[str, bool]:
    """Maps the description of each requirement of `target` to whether it is met."""
    checks = {f"{target.min_answered:.0%} answered": measurement.get_answered_share() >= target.min_answered}
    if math.isfinite(limit := target.max_p99_seconds):
        checks[f"p99 under {limit:g} s"] = measurement.get_percentile(99) < limit
    if math.isfinite(limit := target.max_calls_per_request):
        checks[f"at most {limit:g} calls"] = measurement.get_calls_per_request() <= limit
    if not target.allows_fallback_calls:
        checks["no fallback calls"] = measurement.calls_by_model["fallback"] == 0
    if measurement.return_seconds is not None:
        limit = target.max_return_seconds
        checks[f"traffic returns within {limit:g} s"] = measurement.return_seconds <= limit
    return checks


def format_row(condition: Condition, measurement: Measurement, checks: dict[str, bool]) -> str:
    missed = [description for description, is_met in checks.items() if not is_met]
    result = f"**missed** {', '.join(missed)}" if missed else "met"
    if (seconds := measurement.return_seconds) is not None:
        result += f" (returned after {seconds:.1f} s)" if math.isfinite(seconds) else " (did not return)"
    cells = (
        condition.title,
        f"{measurement.get_answered_share():.1%}",
        *(
            f"{latency:.2f}" if math.isfinite(latency) else "unanswered"
            for latency in map(measurement.get_percentile, (50, 99))
        ),
        f"{measurement.get_calls_per_request():.3f}",
        str(measurement.calls_by_model["fallback"]),
        ", ".join(checks),
        result,
    )
    return f"| {' | '.join(cells)} |"


def main() -> int:
    names = [condition.name for condition in CONDITIONS]
    parser = argparse.ArgumentParser(prog="scripts/bench faults", description=__doc__)
    parser.add_argument("--binary", type=Path, default="build/release/tsugi", help="default: %(default)s")
    parser.add_argument(
        "--only", nargs="+", choices=names, default=names, metavar="NAME", help="any of: %(choices)s"
    )
    parser.add_argument("--seed", type=int, default=1, help="for faults and latencies (default: 1)")
    options = parser.parse_args()
    if not options.binary.is_file():
        parser.error(f"--binary: {options.binary} is not a file")

    conditions = [condition for condition in CONDITIONS if condition.name in options.only]
    all_met = True
    with ProcessPoolExecutor(len(conditions)) as pool:
        futures = [
            pool.submit(run_condition, condition, options.binary.resolve(), options.seed)
            for condition in conditions
        ]
        print(TABLE_HEADER, flush=True)
        errors = []
        for condition, future in zip(conditions, futures, strict=True):
            try:
                measurement = future.result()
            except (BenchError, OSError) as error:
                errors.append(f"bench: {condition.name}: {error}")
                print(f"| {condition.title} | | | | | | | **not measured** |", flush=True)
                continue
            checks = check_target(condition.target, measurement)
            all_met &= all(checks.values())
            print(format_row(condition, measurement, checks), flush=True)
    for message in errors:
        print(message, file=sys.stderr)
    return 0 if all_met and not errors else 1


if __name__ == "__main__":
    sys.exit(main())
