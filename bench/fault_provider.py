"""A streaming Chat provider whose primary model has a scripted fault."""

import asyncio
import json
import random
import re
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from bench.upstream import CONTENT_LENGTH

LATENCY_RANGE_SECONDS = (0.1, 0.2)
SLOW_FACTOR = 20
RETRY_AFTER_SECONDS = 20
EVENT_INTERVAL_SECONDS = 0.005
EVENT_COUNT = 4
ERRORS = {
    "500": ("server_error", "The server had an error while processing your request."),
    "529": ("overloaded_error", "Overloaded"),
    "429": ("rate_limit_exceeded", "Rate limit reached for requests"),
}
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"

Fault = Literal["hang", "stall", "slow", "500", "529", "429"]
# Takes the first word of the prompt, and returns the fault of a call to the primary model.
FaultSelector = Callable[[str], Fault | None]


def make_answer(prompt: str) -> str:
    """The answer is unique to `prompt`, and has no repeated word."""
    return "".join(f"{prompt.replace(' ', '-')}-{index} " for index in range(16))


def make_reply_text(messages: list[Any]) -> str:
    """Returns the answer or, for a continuation prompt, the quoted words and the rest of the answer."""
    answer = make_answer(messages[0]["content"])
    quote = re.search(r"(?s)<last_words>(.*)</last_words>", messages[-1]["content"])
    return answer[answer.index(quote[1]) :] if quote else answer


def encode_chunk(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%b\r\n" % (len(event), event)


def encode_delta(model: str, delta: dict[str, str], finish_reason: str | None = None) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    usage = {"usage": {"prompt_tokens": 10, "completion_tokens": 64}} if finish_reason else {}
    event = {"id": "bench", "object": "chat.completion.chunk", "model": model, "choices": [choice], **usage}
    return encode_chunk(json.dumps(event))


def encode_error(status: str) -> bytes:
    code, message = ERRORS[status]
    body = json.dumps({"error": {"type": code, "code": code, "message": message}})
    retry_after = f"retry-after: {RETRY_AFTER_SECONDS}\r\n" if status == "429" else ""
    headers = f"{retry_after}content-type: application/json\r\ncontent-length: {len(body)}\r\n"
    return f"HTTP/1.1 {status} Error\r\n{headers}\r\n{body}".encode()


@dataclass(frozen=True)
class CallRecord:
    model: str
    start_time: float


class FaultProvider:
    def __init__(self, select_fault: FaultSelector, generator: random.Random) -> None:
        self._select_fault = select_fault
        self._generator = generator
        # Keyed by the first word of the prompt.
        self.calls: dict[str, list[CallRecord]] = defaultdict(list)

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs an error for a handler that is cancelled when the loop ends.
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while length := CONTENT_LENGTH.search(await reader.readuntil(b"\r\n\r\n")):
                await self._respond(json.loads(await reader.readexactly(int(length[1]))), writer)
        writer.close()

    async def _respond(self, request: Any, writer: asyncio.StreamWriter) -> None:
        """Returning before the reply ends leaves the connection silent until the gateway closes it."""
        model, prompt_word = request["model"], request["messages"][0]["content"].split()[0]
        self.calls[prompt_word].append(CallRecord(model, time.monotonic()))
        fault = self._select_fault(prompt_word) if model == "primary" else None
        latency = self._generator.uniform(*LATENCY_RANGE_SECONDS)
        if fault == "hang":
            return
        if fault in ERRORS:
            await asyncio.sleep(latency / 10)
            writer.write(encode_error(fault))
            return
        writer.write(STREAM_HEAD + encode_delta(model, {"role": "assistant", "content": ""}))
        await asyncio.sleep(latency * (SLOW_FACTOR if fault == "slow" else 1))
        text = make_reply_text(request["messages"])
        for index in range(EVENT_COUNT):
            if fault == "stall" and index == EVENT_COUNT // 2:
                return
            start, end = (len(text) * position // EVENT_COUNT for position in (index, index + 1))
            writer.write(encode_delta(model, {"content": text[start:end]}))
            await writer.drain()
            await asyncio.sleep(EVENT_INTERVAL_SECONDS)
        writer.write(encode_delta(model, {}, "stop") + encode_chunk("[DONE]") + b"0\r\n\r\n")
