"""Benchmark requests and replies. Add a workload to `FORWARDING_WORKLOADS` or `GATEWAY_ONLY_WORKLOADS`."""

import json
import random
from dataclasses import dataclass, replace

MODEL = "bench"
ANSWER = "The change is in place, and the tests pass. " * 9
USAGE = {"prompt_tokens": 250, "completion_tokens": 100, "total_tokens": 350}


@dataclass(frozen=True)
class Reply:
    # One chunk is a non-streaming reply. Several are stream events, sent `chunk_interval` seconds apart.
    chunks: tuple[bytes, ...]
    chunk_interval: float = 0
    status: int = 200
    # The connection closes after the last chunk, without terminating the stream.
    interrupted: bool = False

    @property
    def streamed(self) -> bool:
        return len(self.chunks) > 1


@dataclass(frozen=True)
class Workload:
    title: str
    request: bytes
    reply: Reply
    connections: int = 32
    # The upstream's dialect. The client always uses Chat.
    dialect: str = "chat"
    tls: bool = False
    # The reply to the unmodified `request`. A repaired request gets `reply`.
    fault: Reply | None = None
    calls_per_reply: int = 1
    # A substring required in each response. If empty, the entire upstream body is required.
    excerpt: bytes = b""
    # An extra request header. `%d` is replaced with a unique number per request.
    header: str = ""
    context_window: int = 1_000_000
    redis: bool = False
    extra_settings: str = ""

    @property
    def expected(self) -> bytes:
        return self.excerpt or b"".join(self.reply.chunks)


def encode_json(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def make_chat_request(messages: list[object], **fields: object) -> bytes:
    # The model comes last, as in the Python SDK, so a parser cannot stop early.
    return encode_json({"messages": messages, "max_tokens": 4096, **fields, "model": MODEL})


def make_chat_reply(kind: str, choices: list[object], **fields: object) -> bytes:
    envelope = {"id": "chatcmpl-bench", "object": kind, "created": 1_800_000_000, "model": MODEL}
    return encode_json({**envelope, "choices": choices, **fields})


def make_non_streaming_reply() -> Reply:
    message = {"role": "assistant", "content": ANSWER}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    return Reply((make_chat_reply("chat.completion", [choice], usage=USAGE),))


def make_dialect_reply(dialect: str) -> Reply:
    head = {"id": "bench", "model": MODEL, "usage": {"input_tokens": 250, "output_tokens": 100}}
    message = {"type": "message", "content": [{"type": "output_text", "text": ANSWER}]}
    bodies: dict[str, dict[str, object]] = {
        "messages": {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"},
        "responses": {"output": [message], "status": "completed"},
    }
    return Reply((encode_json({**head, **bodies[dialect]}),))


def make_overflow_reply(context_window: int) -> Reply:
    message = f"This model's maximum context length is {context_window} tokens."
    return Reply(
        (encode_json({"error": {"message": message, "code": "context_length_exceeded"}}),), status=400
    )


def make_stream_events(words: range) -> tuple[bytes, ...]:
    def make_chunk(delta: object, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return make_chat_reply("chat.completion.chunk", [choice])

    payloads = [
        make_chunk({"role": "assistant", "content": ""}),
        *(make_chunk({"content": f" word{index}"}) for index in words),
        make_chunk({}, "stop"),
        make_chat_reply("chat.completion.chunk", [], usage=USAGE),
        b"[DONE]",
    ]
    return tuple(b"data: " + payload + b"\n\n" for payload in payloads)


def make_source_file(rng: random.Random) -> str:
    """Returns text with the escapes and non-ASCII characters of a real tool result."""
    lines = (
        "def load(path: str) -> dict[str, int]:",
        '\treturn {"name": row["naïve"], "path": "C:\\\\data"}',
        "    # Keeps the order → callers depend on it.",
        '    raise ValueError(f"no entry for {key!r}")',
        "    total = sum(item.price * item.count for item in basket)",
    )
    return "\n".join(f"{number:4} {rng.choice(lines)}" for number in range(rng.randint(5, 120)))


def make_agent_request(size: int) -> bytes:
    """Returns a coding agent's request: tool definitions, then tool calls and results up to `size` bytes."""
    rng = random.Random(0)
    parameters = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
    tool_definition = {"description": "Works on one file of the project. " * 12, "parameters": parameters}
    tools = [{"type": "function", "function": {"name": f"tool_{n}", **tool_definition}} for n in range(20)]
    messages: list[object] = [
        {"role": "system", "content": "You are a careful coding agent.\n" * 250},
        {"role": "user", "content": "Find out why the import is slow, and fix it."},
    ]
    files = [make_source_file(rng) for _ in range(200)]
    size -= len(make_chat_request(messages, tools=tools))
    while size > 0:
        call_id = f"call_{len(messages)}"
        function = {"name": "tool_0", "arguments": json.dumps({"path": f"src/{call_id}.py"})}
        call = {"id": call_id, "type": "function", "function": function}
        messages.append({"role": "assistant", "content": "I will read the next file.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call_id, "content": rng.choice(files)})
        size -= len(encode_json(messages[-2:]))
    return make_chat_request(messages, tools=tools)


QUESTION: list[object] = [{"role": "user", "content": "Explain what this error message means. " * 24}]

STREAM_REQUEST = make_chat_request(QUESTION, stream=True, stream_options={"include_usage": True})
EVENTS = make_stream_events(range(100))

SMALL = Workload("1 KB request", make_chat_request(QUESTION), make_non_streaming_reply())
LARGE = Workload(
    "400 KB agent request", make_agent_request(400_000), make_non_streaming_reply(), connections=8
)
# Sends 4 events, then stalls for longer than the run.
OPEN_STREAM = Workload(
    "Open stream", STREAM_REQUEST, Reply((b"".join(EVENTS[:4]), b"".join(EVENTS[4:])), chunk_interval=3600)
)

# Otherwise backoff, the retry budget and the breaker throttle a provider that interrupts every stream.
IMMEDIATE_RETRY_SETTINGS = """
[recovery]
backoff = "1ms"
retry_budget = { floor = 1000000 }

[breaker]
failures_in_a_row = 1000000
failure_rate = 1
"""

# Workloads that nginx also supports.
FORWARDING_WORKLOADS = {
    "small": SMALL,
    "small-tls": replace(SMALL, title="1 KB request, TLS upstream", tls=True),
    "large": LARGE,
    "4mb": Workload(
        "4 MB agent request", make_agent_request(4_000_000), make_non_streaming_reply(), connections=1
    ),
    "40mb": Workload(
        "40 MB agent request", make_agent_request(40_000_000), make_non_streaming_reply(), connections=1
    ),
    "stream": Workload("Paced event", STREAM_REQUEST, Reply(EVENTS, chunk_interval=0.005), connections=100),
}

GATEWAY_ONLY_WORKLOADS = {
    **{
        f"to-{dialect}": replace(
            LARGE,
            title=f"400 KB, translated to {dialect.title()}",
            reply=make_dialect_reply(dialect),
            dialect=dialect,
            excerpt=ANSWER.encode(),
        )
        for dialect in ("messages", "responses")
    },
    "summary": replace(
        LARGE,
        title="400 KB, with a reused summary",
        fault=make_overflow_reply(context_window=50_000),
        context_window=50_000,
    ),
    "resume": Workload(
        "100 words, cut and resumed",
        STREAM_REQUEST,
        Reply(make_stream_events(range(40, 100))),
        fault=Reply(EVENTS[:51], interrupted=True),
        connections=4,
        calls_per_reply=2,
        excerpt=b" word99",
        extra_settings=IMMEDIATE_RETRY_SETTINGS,
    ),
    "opening": replace(
        SMALL,
        title="1 KB, opening a new session",
        header="x-session-id: %d",
        extra_settings=f'[session_opening]\nmodel = "{MODEL}"',
    ),
    "redis": replace(SMALL, title="1 KB, admitted through Redis", redis=True),
    "keyed": replace(SMALL, title="1 KB, with a new idempotency key", header="idempotency-key: %d"),
    "replay": replace(SMALL, title="1 KB, replayed", header="idempotency-key: same", calls_per_reply=0),
}
