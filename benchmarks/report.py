"""Medians and ratios, as a table and as JSON."""

import os
import platform
import re
import statistics
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.rig import Figures


@dataclass
class Runs:
    """One side's runs of one row."""

    counted: list[Figures] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def medians(self) -> Figures:
        names = dict.fromkeys(name for run in self.counted for name in run)
        return {n: statistics.median(run[n] for run in self.counted if n in run) for n in names}


# By row, and then by side, ours first.
Results = dict[str, dict[str, Runs]]


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Python {platform.python_version()}"
    )


def advantages(sides: dict[str, Runs]) -> Figures:
    """How many times better ours is. Below 1, KubeRay's is better."""
    ours, theirs = (sides.get(side, Runs()).medians() for side in ("ours", "kuberay"))
    return {
        # Events are the only thing of which more is better.
        name: value / theirs[name] if name.startswith("events") else theirs[name] / value
        for name, value in ours.items()
        if value and theirs.get(name)
    }


def as_json(results: Results) -> dict[str, object]:
    return {
        row: {
            **{
                side: {"medians": runs.medians(), "runs": runs.counted, "failures": runs.failures}
                for side, runs in sides.items()
            },
            "times_better": advantages(sides),
        }
        for row, sides in results.items()
    }


def table(results: Results) -> str:
    two_sided = any(len(sides) > 1 for sides in results.values())
    lines = [["Row", "Figure", "Ours", *(["KubeRay", "Times better"] if two_sided else [])]]
    notes = []
    for row, sides in results.items():
        columns = [sides["ours"].medians()]
        if two_sided:
            columns += [sides.get("kuberay", Runs()).medians(), advantages(sides)]
        for name in dict.fromkeys(name for column in columns for name in column):
            lines.append([row, name, *(number(column.get(name)) for column in columns)])
        notes += [
            f"Not counted: {row}, {side}: {failure}"
            for side, runs in sides.items()
            for failure in runs.failures
        ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    text = [
        "| " + " | ".join(map(_cell, range(len(widths)), line, widths)) + " |" for line in lines
    ]
    return "\n".join([*text, "", *notes]).rstrip()


def _cell(column: int, text: str, width: int) -> str:
    return text.ljust(width) if column < 2 else text.rjust(width)


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
