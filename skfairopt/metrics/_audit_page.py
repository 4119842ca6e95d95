"""An audit as one HTML page. The plots are inline SVG, so it needs no other file and no matplotlib."""

from collections.abc import Iterable
from html import escape
from typing import Any

import numpy as np
import pandas as pd

_COLOURS = {"met": "#1a7f4b", "broken": "#c0362c", "too few rows to tell": "#96650a", None: "#2b62a8"}
_HEADLINES = {
    "met": "Every constraint is met.",
    "broken": "At least one constraint is broken.",
    "too few rows to tell": "There are too few rows to tell whether every constraint is met.",
    None: "No constraints were given, so there is no verdict.",
}
_WIDTH, _MARGIN = 260, 14
_STYLE = """
.skfairopt-audit{font:15px/1.45 system-ui,sans-serif;color:#1c2330;background:#fff;max-width:74em;
  margin:auto;padding:1em 1.5em;overflow-x:auto}
.skfairopt-audit h2{margin:1.6em 0 .4em;border-bottom:1px solid #ccd2dc}
.skfairopt-audit h3{margin:1.2em 0 .2em;font-size:1em}
.skfairopt-audit h3 small{font-weight:400;font-size:1em;color:#556070;margin-left:.8em}
.skfairopt-audit table{border-collapse:collapse;width:100%;font-variant-numeric:tabular-nums}
.skfairopt-audit th,.skfairopt-audit td{padding:.2em .6em;text-align:right;white-space:nowrap;
  border-bottom:1px solid #e8ebf0}
.skfairopt-audit th{font-weight:400;font-size:.85em;color:#556070}
.skfairopt-audit tr>:first-child{text-align:left;white-space:normal;overflow-wrap:anywhere;width:34%;
  min-width:9em;padding-left:0}
.skfairopt-audit tr,.skfairopt-audit section{break-inside:avoid}
.skfairopt-audit svg{display:block;margin-left:auto;font-size:10px}
.skfairopt-audit dl{display:grid;grid-template-columns:max-content auto;gap:.1em 1.5em}
.skfairopt-audit dt{color:#556070}.skfairopt-audit dd{margin:0}
.skfairopt-audit .headline{font-weight:600;border-left:5px solid;padding:.6em .9em;background:#f5f7fa}
"""
_GUIDE = (
    "A dot is the value on the audited rows, and its line is a {level} interval for the population that they "
    "were drawn from. A constraint is <b>met</b> if its whole interval is in the shaded region, and "
    "<b>broken</b> if none of it is. Otherwise there are <b>too few rows to tell</b>, which includes a rate "
    "that is undefined or has no interval.",
    "Intervals of single rates are Clopper-Pearson intervals, for the number of independent rows that the "
    "rate is worth. Those of gaps and ratios combine the groups' intervals. All assume that the rows had no "
    "part in training or choosing the model.",
    "The selection rate is the share of rows predicted positive. Recall and the false positive rate are that "
    "share among the truly positive and the truly negative rows. Precision is the share of positive "
    "predictions that are right. A gap is the largest group rate minus the smallest, and a ratio is the "
    "smallest over the largest.",
)


def render(audit: Any, title: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(title)}</title></head>\n<body>{render_body(audit, title)}</body></html>\n"
    )


def render_body(audit: Any, title: str) -> str:
    level = f"{100 * audit.level:g}%"
    facts = "".join(f"<dt>{escape(name)}</dt><dd>{escape(fact)}</dd>" for name, fact in audit.facts.items())
    missed = int((~audit.constraints["met_on_rows"].astype(bool)).sum())
    headline = _HEADLINES[audit.verdict]
    if missed:
        headline += f" The audited rows miss {missed} of {len(audit.constraints)} bounds."
    parts = [
        f"<h1>{escape(title)}</h1>",
        f'<p class="headline" style="color:{_COLOURS[audit.verdict]}">{headline}</p>',
        f"<dl>{facts}</dl>",
    ]
    if len(audit.constraints):
        headings = ["Constraint", "Bound", "Value", "On these rows", f"{level} interval", "", "Verdict"]
        parts += ["<h2>Constraints</h2>", _table(headings, map(_verdict_row, audit.constraints.itertuples()))]
    for by, rates in audit.rates.groupby("by", sort=False):
        parts.append(f"<h2>Rates by {escape(by)}</h2>")
        gaps = audit.gaps[audit.gaps["by"] == by].itertuples()
        by_rate = rates.groupby("rate", sort=False)
        parts += [_rate_section(rows, gap, level) for (_, rows), gap in zip(by_rate, gaps, strict=True)]
    parts += ["<h2>How to read this</h2>", *(f"<p>{text.format(level=level)}</p>" for text in _GUIDE)]
    return f'<div class="skfairopt-audit"><style>{_STYLE}</style>\n' + "\n".join(parts) + "</div>"


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    return f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"


def _number(value: float) -> str:
    return "undefined" if np.isnan(value) else f"{value:.3f}"


def _interval(low: float, high: float) -> str:
    return "none" if np.isnan([low, high]).any() else f"{low:.3f} to {high:.3f}"


def _verdict_row(row: Any) -> list[str]:
    figures = np.array([row.low, row.high, row.value, row.bound])
    figures = figures[np.isfinite(figures)]
    pad = 0.15 * max(np.ptp(figures), 0.01)
    scale = _Scale(figures.min() - pad, figures.max() + pad, width=200)
    edge, colour = scale(row.bound), _COLOURS[row.verdict]
    left, right = (0, edge) if row.relation == "<=" else (edge, scale.width)
    marks = (
        f'<rect x="{left}" y="2" width="{right - left:.1f}" height="18" fill="#dcf0e4"/>'
        f'<path d="M{edge} 0v22" stroke="#1c2330"/>'
        f'<text x="{edge}" y="32" text-anchor="middle" fill="#556070">{row.bound:g}</text>'
    )
    return [
        escape(row.constraint),
        f"{'≤' if row.relation == '<=' else '≥'} {row.bound:g}",
        _number(row.value),
        "within" if row.met_on_rows else "<b>missed</b>",
        _interval(row.low, row.high),
        scale.svg(marks + scale.estimate(row, colour), 34, "The value and its interval against the bound"),
        f'<b style="color:{colour}">{row.verdict}</b>',
    ]


def _rate_section(rows: pd.DataFrame, gap: Any, level: str) -> str:
    scale, ticks = _Scale(0, 1), (0, 0.25, 0.5, 0.75, 1)
    grid = "".join(f'<path d="M{scale(tick)} 0v22" stroke="#dde2ea"/>' for tick in ticks)
    axis = "".join(
        f'<text x="{scale(t)}" y="10" text-anchor="middle" fill="#556070">{t:g}</text>' for t in ticks
    )
    body = (
        [
            escape(row.group),
            f"{row.rows:,}",
            _number(row.value),
            _interval(row.low, row.high),
            scale.svg(grid + scale.estimate(row, _COLOURS[None]), 22, "The rate and its interval"),
        ]
        for row in rows.itertuples()
    )
    summary = (
        f"gap {_number(gap.gap)} ({_interval(gap.gap_low, gap.gap_high)}), "
        f"ratio {_number(gap.ratio)} ({_interval(gap.ratio_low, gap.ratio_high)})"
    )
    table = _table(["Group", "Rows", "Value", f"{level} interval", scale.svg(axis, 12, "From 0 to 1")], body)
    name = escape(gap.rate[0].upper() + gap.rate[1:])
    return f"<section><h3>{name} <small>{summary}</small></h3>{table}</section>"


class _Scale:
    """Places values from `low` to `high` across a small plot."""

    def __init__(self, low: float, high: float, width: int = _WIDTH) -> None:
        self.low, self.high, self.width = low, high, width

    def __call__(self, value: float) -> float:
        share = min(max((value - self.low) / (self.high - self.low), 0), 1)
        return round(_MARGIN + share * (self.width - 2 * _MARGIN), 1)

    def estimate(self, row: Any, colour: str) -> str:
        if np.isnan(row.value):
            return ""
        dot = f'<circle cx="{self(row.value)}" cy="11" r="4" fill="{colour}"/>'
        if np.isnan([row.low, row.high]).any():
            return dot
        return f'<path d="M{self(row.low)} 11H{self(row.high)}" stroke="{colour}" stroke-width="2"/>{dot}'

    def svg(self, marks: str, height: int, label: str) -> str:
        return f'<svg width="{self.width}" height="{height}" role="img" aria-label="{label}">{marks}</svg>'
