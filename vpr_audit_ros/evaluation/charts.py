"""The report's figures, as SVG."""

import io
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from vpr_audit_ros.evaluation.maps import Maps

_MAP_TITLES = {"odometry": "Odometry alone", "ungated": "Every candidate", "gated": "With the gate"}


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}):  # or no two runs give the same file
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def draw_curves(results: dict[str, Any]) -> bytes | None:
    summary = results["summary"]
    lines = {name: baseline["curves"] for name, baseline in results.get("baselines", {}).items()}
    lines = {
        name: points for name, points in (lines | {"judge's confidence": results.get("judge_curves")}).items() if points
    }
    if not lines and summary.get("precision") is None:
        return None
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    marker = {"coverage": summary["coverage"], "precision": summary["precision"]}
    if summary["precision"] is not None:
        marker |= {"risk": 1 - summary["precision"], "recall": summary["tp"] / max(summary["tp"] + summary["fn"], 1)}
    for axes, (x, y) in zip(figure.subplots(1, 2), (("coverage", "risk"), ("recall", "precision")), strict=True):
        for name, points in lines.items():
            if x in points:
                axes.plot(points[x], points[y], label=name, linewidth=1.3)
        if "risk" in marker:
            axes.plot(marker[x], marker[y], "k*", markersize=15, label="forwarded", clip_on=False)
        axes.set(xlabel=x, ylabel="risk (1 - precision)" if y == "risk" else y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _svg(figure)


def draw_maps(maps: Maps) -> bytes:
    # Seen along the axis of least movement, which is "up" in any convention.
    spread = np.ptp(maps.positions["odometry"] if maps.truth is None else maps.truth, axis=0)
    plane = sorted(np.argsort(spread)[1:])
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True, sharey=True), _MAP_TITLES.items(), strict=True):
        if maps.truth is not None:
            axes.plot(*maps.truth[:, plane].T, color="0.8", linewidth=4)
        axes.plot(*maps.positions[name][:, plane].T, color="C2" if name == "gated" else "C3", linewidth=1.2)
        error = f": {maps.errors[name]:.2f} m error" if name in maps.errors else ""
        axes.set(title=title + error, xlabel="metres", aspect="equal")
    return _svg(figure)
