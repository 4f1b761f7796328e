"""The report's still pictures."""

import io
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from vpr_audit_ros.evaluation.report.sentences import metres
from vpr_audit_ros.evaluation.trajectories import Maps

MAP_TITLES = {"odometry": "Odometry alone", "ungated": "No gate: every candidate", "gated": "With the gate"}
_MAP_COLOURS = {"odometry": "0.3", "ungated": "#cf222e", "gated": "#00875a"}


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "fixed"}):  # or no two runs give the same file
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    return buffer.getvalue()


def draw_curves(results: dict[str, Any]) -> bytes | None:
    """As SVG."""
    summary = results["summary"]
    lines = {name: baseline["curves"] for name, baseline in results.get("baselines", {}).items()}
    lines = {
        name: points
        for name, points in (lines | {"judge's confidence,\nwithout the gate": results.get("judge_curves")}).items()
        if points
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
            axes.plot(marker[x], marker[y], "k*", markersize=15, label="judge and gate", clip_on=False)
        axes.set(xlabel=x, ylabel="risk (1 - precision)" if y == "risk" else y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.grid(alpha=0.3)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _svg(figure)


def draw_maps(maps: Maps) -> bytes:
    """As PNG."""
    plane, figure = maps.ground_axes, Figure(figsize=(11, 3.3), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(1, 3, sharex=True, sharey=True), MAP_TITLES.items(), strict=True):
        if maps.truth is not None:
            axes.plot(*maps.truth[:, plane].T, color="0.85", linewidth=5)
        axes.plot(*maps.positions[name][:, plane].T, color=_MAP_COLOURS[name], linewidth=1.3)
        error = f"\n{metres(maps.errors[name])} from the true path" if name in maps.errors else ""
        axes.set(title=title + error, xlabel="metres", aspect="equal")
        axes.spines[["top", "right"]].set_visible(False)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, bbox_inches="tight", metadata={"Software": None})
    return buffer.getvalue()
