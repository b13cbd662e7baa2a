"""Generates client requests and verifies the responses."""

import json
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException

from bench.dialects import DIALECTS, Answer, Dialect

from .environment import MODELS

# Twice the gateway's deadline.
CLIENT_TIMEOUT_SECONDS = 60
HEADERS = {"content-type": "application/json", "authorization": "Bearer fake-caller-key"}


@dataclass(frozen=True)
class Call:
    dialect: Dialect
    stream: bool
    with_tool: bool
    body: bytes
    headers: dict[str, str]


@dataclass(frozen=True)
class IncompleteRequest:
    """A request that ended in a well-formed error or truncation, as its client saw it."""

    index: int
    request_id: str
    status: int
    with_tool: bool
    text: str


def make_call(index: int, seed: int) -> Call:
    # The first 2 of every 20 calls are identical and share an idempotency key.
    keyed = index % 20 < 2
    index -= index % 20 if keyed else 0
    rng = random.Random(f"{seed} {index}")
    headers = HEADERS | ({"idempotency-key": f"key-{index}"} if keyed else {})
    if rng.random() < 0.5:
        headers["x-session-id"] = f"session-{index // 50}"
    turns = [f"Question {index}."]
    if rng.random() < 0.02:
        # Exceeds the context window. Shared within 200 indexes, so summaries are created and reused.
        turns = [f"Topic {index // 200}, turn {turn}. " + "The glaze ran thin. " * 40 for turn in range(35)]
    elif rng.random() < 0.2:
        turns = [f"Question {index}, turn {turn}. " + "The kiln is hot. " * 12 for turn in range(11)]
    dialect = rng.choice(list(DIALECTS.values()))
    stream, with_tool = rng.random() < 0.5, rng.random() < 0.2
    body = dialect.encode_request(rng.choice(MODELS), turns, stream, with_tool)
    return Call(dialect, stream, with_tool, body, headers)


@dataclass(frozen=True)
class ExpectedOutput:
    """The mock's output when it is called directly."""

    text: str
    restart_text: str
    arguments: str

    @staticmethod
    def fetch(port: int) -> "ExpectedOutput":
        def fetch_answer(fault: str, with_tool: bool) -> Answer:
            chat = DIALECTS["chat"]
            with closing(HTTPConnection("127.0.0.1", port, timeout=CLIENT_TIMEOUT_SECONDS)) as connection:
                body = chat.encode_request("any", ["Hello."], False, with_tool)
                connection.request("POST", chat.path, body, HEADERS | {"x-mock-fault": fault})
                return chat.parse_response(connection.getresponse().read(), False)

        return ExpectedOutput(
            fetch_answer("ok", False).text,
            fetch_answer("start_over", False).text,
            fetch_answer("ok", True).arguments,
        )

    def matches_answer(self, call: Call, answer: Answer) -> bool:
        complete = answer.finish_status == "complete"
        if answer.finish_status is None:
            return False
        if call.with_tool:
            if not complete and not answer.arguments:
                return not answer.text
            return not answer.text and json.loads(answer.arguments) == json.loads(self.arguments)
        if answer.text.startswith(self.restart_text[0]):
            # When continuing from `restart_text`, the mock returns all of `text`.
            return not complete or answer.text == self.restart_text or answer.text.endswith(self.text)
        return answer.text == self.text if complete else self.text.startswith(answer.text)


def verify_answer(call: Call, status: int, body: bytes, expected: ExpectedOutput) -> tuple[str, str]:
    """Returns the outcome and the text that the client received."""
    try:
        answer = call.dialect.parse_response(body, call.stream and status == 200)
        if (status == 200 or answer.finish_status == "error") and expected.matches_answer(call, answer):
            return str(answer.finish_status), answer.text
    except (ValueError, KeyError):
        pass
    return "incorrect", ""


def run_client(
    port: int,
    call_indexes: Iterator[int],
    seed: int,
    expected: ExpectedOutput,
    incomplete: list[IncompleteRequest],
) -> Counter[str]:
    """Sends calls until `call_indexes` is exhausted or a check fails.

    Returns the outcome counts, and appends each error and truncation to `incomplete`.
    """
    outcomes: Counter[str] = Counter()
    with closing(HTTPConnection("127.0.0.1", port, timeout=CLIENT_TIMEOUT_SECONDS)) as connection:
        for index in call_indexes:
            call = make_call(index, seed)
            try:
                connection.request("POST", call.dialect.path, call.body, call.headers)
                response = connection.getresponse()
                body = response.read()
                outcome, text = verify_answer(call, response.status, body, expected)
                request_id = response.getheader("x-tsugi-request-id", "")
                details = f"{response.status} {request_id} {body!r}"
                if outcome in ("error", "truncated"):
                    incomplete.append(
                        IncompleteRequest(index, request_id, response.status, call.with_tool, text)
                    )
            except (OSError, HTTPException) as error:
                outcome, details = "hung or dropped", repr(error)
            outcomes[outcome] += 1
            if outcome in ("incorrect", "hung or dropped"):
                print(f"Call {index}: {outcome}: {details}")
                break
    return outcomes
