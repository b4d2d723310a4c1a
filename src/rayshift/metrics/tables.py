"""Results as tables of text, in the layout of Tables 1 and 2 of the Ray Conditioning paper."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rayshift.metrics.bootstrap import CONFIDENCE_LEVEL

type Results = Mapping[str, Any]  # the return value of `run_metrics`

MISSING_VALUE = "-"
BIASED_MARK = "†"
INTERVAL_NOTE = f"± is half the width of the {CONFIDENCE_LEVEL:.0%} bootstrap interval"
BIASED_NOTE = f"{BIASED_MARK} marks a score by a network that the model was trained against"


class Column(NamedTuple):
    """A metric's name, its heading (formatted with its protocol), and a factor on its value."""

    metric_name: str
    heading: str
    scale: float = 1.0


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def _build_distribution_columns(prefix: str) -> list[Column]:
    return [
        Column(f"{prefix}fid", "FID↓"),
        Column(f"{prefix}kid", "KID x100↓", 100),
        Column(f"{prefix}other_inception_fd", "Other Inception FD↓"),
        Column(f"{prefix}other_inception_kid", "Other Inception KID x100↓", 100),
    ]


PAPER_COLUMNS = {
    "Generation": [
        *_build_distribution_columns(""),
        Column("recall", "Recall↑"),
        Column("other_inception_recall", "Recall↑"),
        Column("dino_fd", "DINOv2 FD↓"),
        Column("identity", "ID↑"),
        Column("identity_at_turn", "ID at {turn:g}°↑"),
        Column("pose_mse", "Pose↓"),
        Column("fps", "FPS↑"),
    ],
    "Inversion (reconstruction, then novel view)": [
        Column("inversion_psnr", "PSNR↑"),
        Column("inversion_ssim", "SSIM↑"),
        Column("inversion_lpips", "LPIPS↓"),
        Column("inversion_identity", "ID↑"),
        *_build_distribution_columns("new_view_"),
        Column("new_view_identity", "Novel view ID↑"),
    ],
}


def format_protocol(protocol: Mapping[str, Any]) -> str:
    """Format the `protocol` of a metric as one line."""
    return "; ".join(f"{name} {value}" for name, value in protocol.items())


def format_metric(metric: Mapping[str, Any] | None, scale: float = 1.0) -> str:
    """Format a value, and the half-width of its interval to two significant digits."""
    if metric is None:
        return MISSING_VALUE
    value = scale * metric["value"]
    low, high = metric["interval"] or (0, 0)
    if 0 < (half_width := scale * (high - low) / 2) < math.inf:
        decimals = min(max(1 - math.floor(math.log10(half_width)), 0), 8)
        text = f"{value:.{decimals}f} ± {half_width:.{decimals}f}"
    else:
        text = f"{value:.4g}"
    return text + (BIASED_MARK if metric["protocol"].get("trained_against") else "")


def build_comparison_tables(results_by_model: Mapping[str, Results]) -> list[Table]:
    """Return the paper's tables, with one row per model, and a table of all other metrics.

    A column or table for which no model has a value is omitted.
    """
    metrics_by_model = {name: results["metrics"] for name, results in results_by_model.items()}
    remaining = {
        name: metric for metrics in metrics_by_model.values() for name, metric in metrics.items()
    }
    tables = []
    for title, all_columns in PAPER_COLUMNS.items():
        if not (columns := [column for column in all_columns if column.metric_name in remaining]):
            continue
        headings = [
            column.heading.format_map(remaining.pop(column.metric_name)["protocol"])
            for column in columns
        ]
        rows = [
            [
                model_name,
                _format_size(metrics, columns),
                *(format_metric(metrics.get(name), scale) for name, _, scale in columns),
            ]
            for model_name, metrics in metrics_by_model.items()
        ]
        tables.append(Table(title, ["Model", "Size", *headings], rows))
    if remaining:
        rows = [
            [name, *(format_metric(metrics.get(name)) for metrics in metrics_by_model.values())]
            for name in remaining
        ]
        tables.append(Table("Other metrics", ["Metric", *metrics_by_model], rows))
    return tables


def get_table_legend(tables: Sequence[Table]) -> list[str]:
    """Explain the symbols that occur in the values of `tables`."""
    text = "".join(cell for table in tables for row in table.rows for cell in row[1:])
    notes = {"±": INTERVAL_NOTE, BIASED_MARK: BIASED_NOTE}
    return [note for symbol, note in notes.items() if symbol in text]


def merge_model_messages(messages_by_model: Mapping[str, Sequence[str]]) -> list[str]:
    """Return each message once, after the names of its models unless all models have it."""
    models_by_message: dict[str, list[str]] = {}
    for model_name, messages in messages_by_model.items():
        for message in messages:
            models_by_message.setdefault(message, []).append(model_name)
    return [
        message if len(names) == len(messages_by_model) else f"{', '.join(names)}: {message}"
        for message, names in models_by_message.items()
    ]


def collect_notes(results_by_model: Mapping[str, Results]) -> list[str]:
    return merge_model_messages({name: each["notes"] for name, each in results_by_model.items()})


def describe_skipped(results: Results) -> list[str]:
    """Return one line for each reason for which metrics were skipped."""
    skipped = results["skipped"]
    return [
        f"skipped {', '.join(names)}: {reason}"
        for reason, names in groupby(skipped, key=skipped.__getitem__)
    ]


def format_text_table(table: Table) -> list[str]:
    """Return the title, the header and the rows as lines, with aligned columns."""
    rows = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
    return [table.title, *lines]


def _format_size(metrics: Mapping[str, Any], columns: Sequence[Column]) -> str:
    sizes = (metrics[name]["protocol"]["size"] for name, _, _ in columns if name in metrics)
    return str(next(sizes, MISSING_VALUE))
