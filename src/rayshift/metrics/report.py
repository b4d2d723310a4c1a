"""Evaluation results as a self-contained HTML file."""

import base64
from collections.abc import Mapping
from html import escape
from itertools import groupby
from typing import Any

from PIL import Image

from rayshift.media.images import encode_image
from rayshift.media.plot import plot_curves
from rayshift.metrics.distribution import YAW_BANDS
from rayshift.metrics.tables import (
    Results,
    Table,
    build_comparison_tables,
    collect_notes,
    format_protocol,
    get_table_legend,
)

JPEG_QUALITY = 92
PLOT_COLUMNS = 2
STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #28282c; background: #fafaf8;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100% }
td, th { text-align: left; vertical-align: top; padding: .3rem; border-top: 1px solid #deded8 }
div { overflow-x: auto }
.values td { white-space: nowrap; font-variant-numeric: tabular-nums }
.protocol td { color: #666; font-size: 13px }
img { max-width: 100% }
"""


def format_html_report(
    results_by_model: Mapping[str, Results], images: Mapping[str, Image.Image]
) -> str:
    """Format an HTML page, with all text escaped and all images embedded.

    Args:
        results_by_model: The return value of `run_metrics` for each model, by name.
        images: Images to show below the tables, by heading.
    """
    title = escape(f"Evaluation of {', '.join(results_by_model)}")
    tables = build_comparison_tables(results_by_model)
    lines = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f"<title>{title}</title>",
        f"<style>{STYLESHEET}</style>",
        f"<h1>{title}</h1>",
        *(f"<p>Note: {escape(note)}.</p>" for note in collect_notes(results_by_model)),
        *map(_format_table, tables),
        *(f"<p>{escape(note)}.</p>" for note in get_table_legend(tables)),
    ]
    for name, results in results_by_model.items():
        lines.append(_format_table(_build_protocol_table(name, results), "protocol"))
        if curves := _collect_yaw_curves(results["metrics"]):
            plot = plot_curves(curves, "absolute yaw (degrees)", PLOT_COLUMNS)
            lines.append(_format_image_section(f"{name} by yaw", plot))
    lines += [_format_image_section(heading, image) for heading, image in images.items()]
    return "\n".join([*lines, "</html>"])


def _build_protocol_table(model_name: str, results: Results) -> Table:
    descriptions = {
        **{name: format_protocol(each["protocol"]) for name, each in results["metrics"].items()},
        **{name: f"skipped: {reason}" for name, reason in results["skipped"].items()},
    }
    rows = [
        [", ".join(names), description]
        for description, names in groupby(descriptions, key=descriptions.__getitem__)
    ]
    return Table(f"Protocol of {model_name}", ["Metrics", "Protocol"], rows)


def _collect_yaw_curves(metrics: Mapping[str, Any]) -> dict[str, list[tuple[float, float]]]:
    """Return the (band center, value) points of each metric that has results by yaw band."""
    curves: dict[str, list[tuple[float, float]]] = {}
    for name in metrics:
        for band in YAW_BANDS:
            if band_metric := metrics.get(name + band.key_suffix):
                center = (band.low + band.high) / 2
                curves.setdefault(name, []).append((center, band_metric["value"]))
    return curves


def _format_table(table: Table, css_class: str = "values") -> str:
    def format_row(cells: list[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    rows = [format_row(table.header, "th"), *(format_row(row, "td") for row in table.rows)]
    return "\n".join(
        [f'<h2>{escape(table.title)}</h2><div><table class="{css_class}">', *rows, "</table></div>"]
    )


def _format_image_section(heading: str, image: Image.Image) -> str:
    content = encode_image(image, ".jpg", quality=JPEG_QUALITY)
    data_url = f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
    return f'<h2>{escape(heading)}</h2>\n<img alt="{escape(heading)}" src="{data_url}">'
