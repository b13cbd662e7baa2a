"""Client-side request encoding and response parsing, independent of the gateway's code."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

FinishStatus = Literal["complete", "truncated", "error"]


@dataclass
class Answer:
    text: str = ""
    arguments: str = ""
    # None if the response ended with neither a stop reason nor an error.
    finish_status: FinishStatus | None = None


def read_chat(event: Any, answer: Answer) -> None:
    for choice in event["choices"]:
        message = choice.get("delta") or choice.get("message") or {}
        answer.text += message.get("content") or ""
        for call in message.get("tool_calls") or ():
            answer.arguments += call["function"].get("arguments", "")
        if reason := choice.get("finish_reason"):
            answer.finish_status = "complete" if reason in ("stop", "tool_calls") else "truncated"


def read_messages(event: Any, answer: Answer) -> None:
    for part in event.get("content") or [event.get("delta", {})]:
        answer.text += part.get("text", "")
        answer.arguments += json.dumps(part["input"]) if "input" in part else part.get("partial_json", "")
    if reason := event.get("delta", event).get("stop_reason"):
        answer.finish_status = "complete" if reason in ("end_turn", "tool_use") else "truncated"


def read_responses(event: Any, answer: Answer) -> None:
    kind = event.get("type")
    if kind == "response.output_text.delta":
        answer.text += event["delta"]
    elif kind == "response.function_call_arguments.delta":
        answer.arguments += event["delta"]
    elif kind == "response.failed":
        answer.finish_status = "error"
    elif kind in (None, "response.completed", "response.incomplete"):
        response = event.get("response", event)
        text = "".join(part["text"] for item in response["output"] for part in item.get("content", ()))
        arguments = "".join(item.get("arguments", "") for item in response["output"])
        if kind and (text, arguments) != (answer.text, answer.arguments):
            raise ValueError("the last event does not match the concatenated deltas")
        answer.text, answer.arguments = text, arguments
        answer.finish_status = "complete" if response["status"] == "completed" else "truncated"


@dataclass(frozen=True)
class Dialect:
    path: str
    history_key: str
    max_tokens_key: str
    tool: dict[str, Any]
    read_event: Callable[[Any, Answer], None]

    def encode_request(self, model: str, turns: list[str], stream: bool, with_tool: bool) -> bytes:
        history = [
            {"role": ("user", "assistant")[index % 2], "content": turn} for index, turn in enumerate(turns)
        ]
        body = {"model": model, "stream": stream, self.max_tokens_key: 1_100, self.history_key: history}
        return json.dumps(body | ({"tools": [self.tool]} if with_tool else {})).encode()

    def parse_response(self, body: bytes, stream: bool) -> Answer:
        events = [line[6:] for line in body.splitlines() if line.startswith(b"data: {")] if stream else [body]
        answer = Answer()
        for event in json.loads(b"[" + b",".join(events) + b"]"):
            if event.get("error") or event.get("type") == "error":
                answer.finish_status = "error"
            else:
                self.read_event(event, answer)
        return answer


SCHEMA = {"type": "object", "properties": {"note": {"type": "string"}}}
FUNCTION = {"name": "jot", "parameters": SCHEMA}
DIALECTS = {
    "chat": Dialect(
        "/v1/chat/completions",
        "messages",
        "max_tokens",
        {"type": "function", "function": FUNCTION},
        read_chat,
    ),
    "messages": Dialect(
        "/v1/messages", "messages", "max_tokens", {"name": "jot", "input_schema": SCHEMA}, read_messages
    ),
    "responses": Dialect(
        "/v1/responses", "input", "max_output_tokens", {"type": "function", **FUNCTION}, read_responses
    ),
}
