"""Sends mixed traffic through the gateway to faulty providers, and verifies the results."""

import argparse
import signal
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from bench.proxies import BenchError
from bench.servers import Server

from .environment import ANSWER_TOKENS, POOL_DEPLOYMENTS, TestEnvironment, start_environment
from .excuses import LedgerRow, find_excuse, format_violation, is_cancelled_hedge
from .traffic import ExpectedOutput, IncompleteRequest, run_client

# Whether the check passed, and a message with the measured values.
CheckResult = tuple[bool, str]

MAX_PRINTED_VIOLATIONS = 10
MAX_MEMORY_GROWTH = 1.15


def run_traffic(
    environment: TestEnvironment, expected: ExpectedOutput, options: argparse.Namespace
) -> tuple[Counter[str], list[IncompleteRequest], list[float]]:
    """Returns outcome counts, incomplete requests and RSS samples in MB.

    Samples RSS and reloads the settings every 0.5 s.
    """
    call_indexes = iter(range(options.requests))
    deadline = time.monotonic() + options.seconds
    incomplete: list[IncompleteRequest] = []
    memory = []
    with ThreadPoolExecutor(options.clients) as pool:
        clients = [
            pool.submit(
                run_client, environment.gateway.port, call_indexes, options.seed, expected, incomplete
            )
            for _ in range(options.clients)
        ]
        try:
            while wait(clients, 0.5).not_done and time.monotonic() < deadline:
                memory.append(environment.gateway.get_resident_mb())
                environment.gateway.process.send_signal(signal.SIGHUP)
        finally:
            # Exhausts the shared iterator, which stops the clients.
            sum(call_indexes)
    return sum((client.result() for client in clients), Counter()), incomplete, memory


def check_answers(outcomes: Counter[str], requests: int) -> Iterator[CheckResult]:
    yield outcomes.total() == requests, f"{outcomes.total()} of {requests} requests ended"
    for outcome in ("incorrect", "hung or dropped"):
        yield outcomes[outcome] == 0, f"{outcomes[outcome]} {outcome}"


def check_incomplete_requests(
    environment: TestEnvironment, requests: list[IncompleteRequest], expected: ExpectedOutput
) -> CheckResult:
    rows: dict[str, list[LedgerRow]] = {request.request_id: [] for request in requests}
    for row in environment.read_ledger():
        if (request_id := row["parent"] or row["request"]) in rows:
            rows[request_id].append(row)
    excuses: Counter[str] = Counter()
    violations = []
    for request in requests:
        if excuse := find_excuse(request, rows[request.request_id], expected):
            excuses[excuse] += 1
        else:
            violations.append(format_violation(request, rows[request.request_id]))
    lines = [
        f"{len(violations)} of {len(requests)} incomplete requests had a working path",
        *(f"{count} excused: {excuse}" for excuse, count in excuses.most_common()),
        *violations[:MAX_PRINTED_VIOLATIONS],
    ]
    return not violations, "\n".join(lines).replace("\n", "\n       ")


def check_memory(samples: list[float]) -> CheckResult:
    quarter = len(samples) // 4
    if quarter == 0:
        return False, "the run was too short to measure memory growth"
    early, late = statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])
    return (
        late <= early * MAX_MEMORY_GROWTH,
        f"memory: {early:.1f} MB in the second quarter, {late:.1f} in the last, {max(samples):.1f} peak",
    )


def compute_ledger_totals(environment: TestEnvironment) -> dict[str, Counter[str]]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for row in environment.read_ledger():
        total = totals[(row["model_used"] or "").partition("-")[0]]
        if is_cancelled_hedge(row):
            # Upper bounds of what the mock billed: it bills a whole reply, quoted words included, on arrival.
            total["cancelled calls"] += 1
            total["cancelled input"] += 2 * row["submitted_tokens"]
            total["cancelled output"] += 2 * ANSWER_TOKENS
        elif row["model_used"] and row["class"]:
            source = "estimated" if row["billed_estimated"] else "reported"
            total["calls"] += 1
            total[f"{source} rows"] += 1
            total[f"{source} input"] += row["billed_input"]
            total[f"{source} output"] += row["billed_output"]
    return totals


def fetch_mock_totals(mock: Server) -> Counter[str]:
    return Counter({name: value for name, value in mock.fetch_stats().items() if isinstance(value, int)})


def check_ledger(mock: str, ledger: Counter[str], mock_stats: Counter[str]) -> Iterator[CheckResult]:
    yield (
        # A hedge may be cancelled before it reaches the mock.
        ledger["calls"] <= mock_stats["calls"] <= ledger["calls"] + ledger["cancelled calls"],
        f"{mock}: {mock_stats['calls']} calls, {mock_stats['faults']} with a fault; "
        f"the ledger has {ledger['calls']}, "
        f"{ledger['estimated rows']} of them estimated, and {ledger['cancelled calls']} cancelled hedges",
    )
    for direction in ("input", "output"):
        billed, reported = mock_stats[f"{direction}_tokens"], ledger[f"reported {direction}"]
        estimated = ledger[f"estimated {direction}"]
        # Estimates may replace only unreported usage, and must cover at least half of it.
        tolerance = (0 if mock == "counted" else 2 * estimated) + ledger[f"cancelled {direction}"]
        yield (
            reported <= billed <= reported + tolerance,
            f"{mock}: {billed} {direction} tokens billed; "
            f"the ledger has {reported} and {estimated} estimated",
        )


def run_soak(environment: TestEnvironment, options: argparse.Namespace) -> Iterator[CheckResult]:
    expected = ExpectedOutput.fetch(environment.mocks["counted"].port)
    before = {name: fetch_mock_totals(mock) for name, mock in environment.mocks.items()}
    started = time.monotonic()
    outcomes, incomplete, memory = run_traffic(environment, expected, options)
    print(
        f"The traffic took {time.monotonic() - started:.0f} s: "
        f"{outcomes['complete']} complete, {outcomes['truncated']} truncated, {outcomes['error']} errors."
    )
    yield from check_answers(outcomes, options.requests)
    if not options.sanitized:
        yield check_memory(memory)
    yield environment.gateway.stop(), f"the gateway stops cleanly ({environment.gateway.log})"
    yield check_incomplete_requests(environment, incomplete, expected)
    totals = compute_ledger_totals(environment)
    hedge_count = sum(total["cancelled calls"] for total in totals.values())
    yield hedge_count > 0, f"{hedge_count} calls were cancelled by hedging"
    calls_by_model = environment.mocks["lossy"].fetch_stats()["calls_by_model"]
    pool_calls = {model_id: calls_by_model.get(model_id, 0) for model_id in POOL_DEPLOYMENTS}
    yield all(pool_calls.values()), f"calls to the pool's deployments: {pool_calls}"
    for name, mock in environment.mocks.items():
        yield from check_ledger(name, totals[name], fetch_mock_totals(mock) - before[name])
        yield mock.stop(), f"{name}: the mock stops cleanly"


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak chaos", description=__doc__)
    parser.add_argument("--tsugi", type=Path, required=True)
    parser.add_argument(
        "--folder",
        dest="directory",
        type=Path,
        required=True,
        help="a new directory for settings, logs and ledger",
    )
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--seconds", type=int, default=600, help="deadline for starting all calls")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--redis", action="store_true", help="keep the state in Redis")
    parser.add_argument("--sanitized", action="store_true", help="longer timeouts, and no check of memory")
    options = parser.parse_args()

    options.directory.mkdir(parents=True)
    timeout = "2s" if options.sanitized else "500ms"
    passed = True
    with start_environment(
        options.tsugi.resolve(), options.directory, timeout, options.seed, options.redis
    ) as environment:
        for check_passed, message in run_soak(environment, options):
            print("ok    " if check_passed else "FAILED", message, flush=True)
            passed &= check_passed
    return 0 if passed else 1


try:
    sys.exit(main())
except BenchError as error:
    sys.exit(str(error))
