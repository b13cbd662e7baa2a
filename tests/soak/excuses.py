"""Decides whether an incomplete request had a working path.

The evidence is what the client received, and the status and class of each call that reached a provider.
The gateway's `reason` and the rows of calls that it rejected locally are never evidence.
"""

from collections import Counter
from typing import Any

from .environment import HEDGE_MIN_DELAY_MS, MAX_ATTEMPTS, POOL, POOL_DEPLOYMENTS, get_fallbacks
from .traffic import ExpectedOutput, IncompleteRequest

LedgerRow = dict[str, Any]

# After one of these, docs/repairs.md allows no retry on the same model.
PERMANENT_CLASSES = ("quota_exhausted", "auth", "model_unavailable", "invalid_request", "content_blocked")
# A shorter request is a single message, which compaction cannot shrink.
MIN_COMPACTED_TOKENS = 200
MAX_TIMEOUT_RETRIES = 1
MAX_TRUNCATION_REPAIRS = 3
# A request's output limit of 1,100 reaches `max_output` after this many doublings.
RAISES_TO_MAXIMUM = 2


def is_cancelled_hedge(row: LedgerRow) -> bool:
    return bool(row["model_used"]) and row["repair"] == "hedge" and not row["class"]


def has_fault(call: LedgerRow) -> bool:
    if is_cancelled_hedge(call):
        return bool(call["latency_ms"] >= HEDGE_MIN_DELAY_MS)
    return call["class"] not in (None, "ok")


def is_permanent(call: LedgerRow) -> bool:
    is_incompressible = (
        call["class"] == "context_too_long" and call["submitted_tokens"] < MIN_COMPACTED_TOKENS
    )
    is_unfinished_summary = call["parent"] and call["class"] == "output_truncated" and call["step"] > 2
    return is_incompressible or is_unfinished_summary or call["class"] in PERMANENT_CLASSES


def is_rejected_everywhere(calls: list[LedgerRow]) -> bool:
    model = calls[0]["model_asked"]
    rejecting = {(call["model_used"], call["deployment"]) for call in calls if is_permanent(call)}
    timeouts = Counter(
        (call["model_used"], call["deployment"]) for call in calls if call["class"] == "timeout"
    )
    rejecting |= {target for target, count in timeouts.items() if count > MAX_TIMEOUT_RETRIES}
    deployment_counts = Counter(name for name, _ in rejecting)
    return all(
        deployment_counts[name] >= (len(POOL_DEPLOYMENTS) if name == POOL else 1)
        for name in (model, *get_fallbacks(model))
    )


def find_excuse(request: IncompleteRequest, rows: list[LedgerRow], expected: ExpectedOutput) -> str | None:
    """Returns the fault that no repair may fix, or None if `request` should have been answered."""
    calls = [row for row in rows if row["model_used"] and not row["parent"]]
    # A model whose summary call is rejected cannot take a history that needs compaction.
    summary_calls = [row for row in rows if row["model_used"] and row["parent"]]
    finished_calls = [call for call in calls if call["class"]]
    if not finished_calls:
        return None
    last = finished_calls[-1]
    if last["slot"]:
        is_final = last["class"] == "timeout" or (has_fault(last) and request.text)
        return "a pinned call timed out, or failed after output" if is_final else None
    if last["class"] == "content_blocked" or (
        last["class"] == "invalid_request" and last["model_used"] == last["model_asked"]
    ):
        return f"the provider returned {last['class']}"
    if sum(map(has_fault, calls)) >= MAX_ATTEMPTS:
        return f"all {MAX_ATTEMPTS} attempts got a fault"
    if is_rejected_everywhere([call for call in finished_calls if not call["slot"]] + summary_calls):
        return "the model and each fallback returned a permanent error"
    if request.text.startswith(expected.restart_text[0]):
        return "the output came from start_over, which the mock cannot continue"
    if last["class"] == "output_truncated":
        classes = [call["class"] for call in calls if call["model_used"] == last["model_used"]]
        if classes.count("output_truncated") > MAX_TRUNCATION_REPAIRS:
            return f"the output was still truncated after {MAX_TRUNCATION_REPAIRS} repairs"
        reached_maximum = (
            "output_budget_too_large" in classes
            or sum(call["class"] == "output_truncated" for call in calls) > RAISES_TO_MAXIMUM
        )
        if request.with_tool and reached_maximum:
            return "a tool call was truncated at the model's maximum output limit"
    return None


def format_violation(request: IncompleteRequest, rows: list[LedgerRow]) -> str:
    lines = [
        f"Call {request.index} ({request.request_id}): status {request.status}, "
        f"{len(request.text)} bytes of text{', with a tool' if request.with_tool else ''}"
    ]
    lines += (
        f"  {row['step']}. {row.get('deployment') or row['model_used'] or 'no call'} "
        f"{row['status']} {row['class'] or '-'} -> {row['repair'] or row['ending']}: {row['reason']}"
        for row in rows
    )
    return "\n".join(lines)
