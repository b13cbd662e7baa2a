"""Rewrites the table of traffic scenarios in docs/rehearsal.md."""

import argparse
import json
import re
import subprocess
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HEADER = "| Scenario | Hedging | Answered | p50 | p99 | Calls a request | Hedges | Calls on the fallback |"


def format_seconds(seconds: float | None) -> str:
    return "unanswered" if seconds is None else f"{seconds:.1f} s"


def format_row(title: str, run: dict[str, Any], request_count: int) -> str:
    cells = [
        title,
        "on" if run["hedging"] else "off",
        f"{run['answered']:,} of {request_count:,}",
        format_seconds(run["p50_s"]),
        format_seconds(run["p99_s"]),
        f"{run['calls_per_request']:.3f}",
        f"{run['hedges']:,}",
        f"{run['fallback_calls']:,}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="the path of the tsugi executable")
    binary = parser.parse_args().binary
    rows = [HEADER, "|---|---|--:|--:|--:|--:|--:|--:|"]
    for path in sorted((ROOT / "scenarios").glob("traffic-*.toml"), key=lambda path: path.stem):
        result = json.loads(subprocess.check_output([binary, "simulate", path, "--json"]))
        for run in result["runs"]:
            rows.append(format_row(f"`{path.stem}`" if run["hedging"] else "", run, result["requests"]))
    page = ROOT / "docs/rehearsal.md"
    text, match_count = re.subn(re.escape(HEADER) + r"(\n\|.*)*", "\n".join(rows), page.read_text())
    if match_count != 1:
        parser.error(f"{page} must contain exactly one table with the header {HEADER!r}")
    page.write_text(text)


if __name__ == "__main__":
    main()
