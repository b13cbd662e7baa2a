"""Starts a gateway and two fault-injecting mock providers on loopback, with no inherited variables."""

import json
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.dialects import DIALECTS
from bench.proxies import find_free_port
from bench.servers import Server, start_server

FAULT_RATE = 0.3
CONTEXT_WINDOW = 6_000
MAX_ATTEMPTS = 8
HEDGE_MIN_DELAY_MS = 50
ANSWER_TOKENS = 24

# With these faults, the provider has either reported its usage or billed nothing.
COUNTED_FAULTS = [
    *("overloaded", "server_error", "rate_limited:5ms", "timeout", "quota_exhausted", "auth"),
    *("model_unavailable", "invalid_request", "context_too_long", "output_budget_too_large"),
    *("output_truncated", "reset", "empty", "garbage", "bad_arguments", "echo"),
]
# With these faults, the provider may bill tokens without reporting the usage.
LOSSY_FAULTS = [
    *("error_event", "error_event@6", "cut@4", "cut@15", "stream_broken@9", "stall", "hang"),
    *("early_done", "unreadable", "no_done", "start_over", "slow:150ms"),
]
MOCKS = {"counted": COUNTED_FAULTS, "lossy": COUNTED_FAULTS + LOSSY_FAULTS * 2}
# Each name is also a provider's. A model's name starts with that of its mock.
SINGLE_MODELS = [f"{mock}-{dialect}" for mock in MOCKS for dialect in DIALECTS]
POOL = "lossy-pool"
# Maps each deployment's id to its provider.
POOL_DEPLOYMENTS = {"lossy-pool-chat": "lossy-chat", "lossy-pool-messages": "lossy-messages"}
MODELS = [*SINGLE_MODELS, POOL]


@dataclass(frozen=True)
class TestEnvironment:
    gateway: Server
    mocks: dict[str, Server]
    tsugi: Path
    settings: Path

    def read_ledger(self) -> Iterator[Any]:
        command = [str(self.tsugi), "ledger", "--json", "--config", str(self.settings)]
        with subprocess.Popen(command, env={}, stdout=subprocess.PIPE) as export:
            yield from map(json.loads, export.stdout or ())


def supports_prefill(model: str) -> bool:
    return model in SINGLE_MODELS and model.endswith("messages")


def get_fallbacks(model: str) -> list[str]:
    return [MODELS[(MODELS.index(model) + step) % len(MODELS)] for step in (1, 2)]


def make_mock_script(mock: str, seed: int) -> str:
    script = f"window = {CONTEXT_WINDOW}\nanswer_tokens = {ANSWER_TOKENS}\n"
    model_ids = [model for model in (*SINGLE_MODELS, *POOL_DEPLOYMENTS) if model.startswith(mock)]
    for index, model_id in enumerate(model_ids):
        # After a prefill, a restarted reply is indistinguishable from a continuation.
        faults = [fault for fault in MOCKS[mock] if fault != "start_over" or not supports_prefill(model_id)]
        script += f"""
[models.{model_id}]
fault_rate = {FAULT_RATE}
random_faults = {json.dumps(faults)}
seed = {seed + index}
"""
    return script


def make_gateway_settings(mocks: dict[str, Server], timeout: str, redis: Server | None) -> str:
    url = f', url = "redis://127.0.0.1:{redis.port}"' if redis else ""
    settings = f"""
server = {{ listen = "127.0.0.1:0", threads = 3 }}
store = {{ path = "tsugi.db"{url} }}
spend = {{ daily_limit_usd = 100_000, session_limit_usd = 1_000 }}
session_opening = {{ model = "{MODELS[0]}", calls = 1 }}
breaker = {{ cooldown = "10ms" }}

[recovery]
max_attempts = {MAX_ATTEMPTS}
backoff = "2ms"
max_backoff = "20ms"
deadline = "30s"
reply_timeout = "{timeout}"
first_output_timeout = "{timeout}"
idle_timeout = "{timeout}"
hedging = {{ enabled = true, min_delay = "{HEDGE_MIN_DELAY_MS}ms" }}
"""
    for model in SINGLE_MODELS:
        mock, dialect = model.split("-")
        settings += f"""
[providers.{model}]
dialect = "{dialect}"
base_url = "http://127.0.0.1:{mocks[mock].port}{"" if dialect == "messages" else "/v1"}"
api_key_env = "FAKE_KEY"
"""
    deployments = ", ".join(
        f'{{ provider = "{provider}", id = "{model_id}" }}' for model_id, provider in POOL_DEPLOYMENTS.items()
    )
    for model in MODELS:
        settings += f"""
[models.{model}]
{f"deployments = [{deployments}]" if model == POOL else f'provider = "{model}"'}
window = {CONTEXT_WINDOW}
max_output = 4_000
price = {{ input = 1, output = 5 }}
max_concurrent = 8
tokens_per_minute = 500_000_000
prefill = {json.dumps(supports_prefill(model))}
fallbacks = {json.dumps(get_fallbacks(model))}
"""
    return settings


def start_redis(directory: Path) -> AbstractContextManager[Server]:
    program = shutil.which("redis-server") or "redis-server"
    options = ["--bind", "127.0.0.1", "--port", str(find_free_port()), "--dir", str(directory), "--save", ""]
    return start_server([program, *options], directory / "redis.log", r"(?s)port=(\d+).*Ready to accept")


@contextmanager
def start_environment(
    tsugi: Path, directory: Path, timeout: str, seed: int, with_redis: bool
) -> Iterator[TestEnvironment]:
    with ExitStack() as servers:
        redis = servers.enter_context(start_redis(directory)) if with_redis else None
        mocks = {}
        for mock in MOCKS:
            script = directory / f"{mock}.toml"
            script.write_text(make_mock_script(mock, seed))
            mocks[mock] = servers.enter_context(
                start_server(
                    [tsugi, "mock", "--listen", "127.0.0.1:0", "--script", script], directory / f"{mock}.log"
                )
            )
        settings = directory / "tsugi.toml"
        settings.write_text(make_gateway_settings(mocks, timeout, redis))
        gateway = servers.enter_context(
            start_server(
                [tsugi, "serve", "--config", settings],
                directory / "tsugi.log",
                env={"FAKE_KEY": "fake-operator-key"},
            )
        )
        yield TestEnvironment(gateway, mocks, tsugi, settings)
