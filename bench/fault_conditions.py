"""The conditions that `scripts/bench faults` measures, and their targets."""

import math
from dataclasses import dataclass

from bench.fault_provider import Fault


@dataclass(frozen=True)
class Target:
    min_answered: float = 1
    max_p99_seconds: float = math.inf
    max_calls_per_request: float = math.inf
    allows_fallback_calls: bool = True
    max_return_seconds: float = math.inf


@dataclass(frozen=True)
class Condition:
    name: str
    title: str
    fault: Fault
    # The share of the primary's calls that get `fault`.
    fault_rate: float
    target: Target
    request_count: int = 900
    # A request that is not complete after this time counts as unanswered.
    timeout_seconds: float = 25
    has_fallback: bool = True
    has_second_deployment: bool = False
    has_faults_in_warm_up: bool = False
    # Only the requests of a second client key get `fault`. They are extra, and are not measured.
    has_failing_key: bool = False
    # The fault ends this long after the warm-up.
    outage_seconds: float = math.inf


UNAFFECTED = Target(max_p99_seconds=0.5, allows_fallback_calls=False)
SLOW_TARGET = Target(max_calls_per_request=1.05, allows_fallback_calls=False)
KEY_FAULTS: dict[Fault, str] = {"500": "500", "429": "429 with `Retry-After`"}

CONDITIONS = [
    Condition("hang", "3% of calls hang", "hang", 0.03, Target(max_p99_seconds=5, max_calls_per_request=1.1)),
    Condition(
        "hung-primary",
        "The primary never answers",
        "hang",
        1,
        Target(max_p99_seconds=10, max_calls_per_request=1.6),
        request_count=300,
    ),
    Condition("stall", "3% of streams stall in mid-text", "stall", 0.03, Target(max_p99_seconds=20)),
    Condition("overload", "10% of calls get 529", "529", 0.1, Target(max_p99_seconds=1.5)),
    Condition(
        "overload-pool",
        "10% of calls get 529, with a second deployment",
        "529",
        0.1,
        Target(max_p99_seconds=0.5),
        has_second_deployment=True,
    ),
    Condition(
        "random-errors",
        "30% of calls get 500, with no fallback",
        "500",
        0.3,
        Target(min_answered=0.99),
        timeout_seconds=15,
        has_fallback=False,
    ),
    *(
        Condition(
            f"key-{fault}{'' if has_fallback else '-no-fallback'}",
            f"Another key always gets {title}{'' if has_fallback else ', with no fallback'}",
            fault,
            1,
            UNAFFECTED,
            has_fallback=has_fallback,
            has_failing_key=True,
        )
        for fault, title in KEY_FAULTS.items()
        for has_fallback in (True, False)
    ),
    Condition(
        "slow-learned",
        "A sixth of calls take 20 times longer, also in the warm-up",
        "slow",
        1 / 6,
        SLOW_TARGET,
        has_faults_in_warm_up=True,
    ),
    Condition(
        "slow-new", "A sixth of calls take 20 times longer, after the warm-up", "slow", 1 / 6, SLOW_TARGET
    ),
    Condition(
        "outage",
        "The primary returns 500 for 20 s",
        "500",
        1,
        Target(max_return_seconds=10),
        request_count=1_500,
        outage_seconds=20,
    ),
]
