"""The Markdown table of docs/performance.md."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from statistics import median

TABLE_HEADER = "| Work | Measure | nginx | tsugi | Ratio | Target |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    workload_title: str
    metric: str
    nginx: str = ""
    tsugi: str = ""
    ratio: str = ""
    target: str = ""

    def __str__(self) -> str:
        return f"| {' | '.join(astuple(self))} |"


def format_number(value: float) -> str:
    return f"{value:,.1f}" if value < 100 else f"{value:,.0f}"


def format_median_range(values: Sequence[float]) -> str:
    median_text = format_number(median(values))
    return (
        f"{median_text} ({format_number(min(values))}-{format_number(max(values))})"
        if len(values) > 1
        else median_text
    )


def make_comparison_row(
    workload_title: str, metric: str, nginx: Sequence[float], tsugi: Sequence[float], target: float | None
) -> Row:
    """`target` is the maximum accepted ratio of the tsugi median to the nginx median."""
    if median(nginx) <= 0:
        return Row(
            workload_title, metric, format_median_range(nginx), format_median_range(tsugi), "lost in noise"
        )
    ratio = round(median(tsugi) / median(nginx), 2)
    target_status = "" if target is None else f"{target:g}x, {'met' if ratio <= target else '**missed**'}"
    return Row(
        workload_title,
        metric,
        format_median_range(nginx),
        format_median_range(tsugi),
        f"{ratio:.2f}x",
        target_status,
    )
