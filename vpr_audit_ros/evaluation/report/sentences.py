"""A run's figures in words, for the terminal and the report."""

from typing import Any


def headline(results: dict[str, Any]) -> str:
    summary, is_pair_list = results["summary"], results["is_pair_list"]
    offered = "pairs" if is_pair_list else f"candidates from {summary['frames']} frames"
    sentence = f"Of {summary['candidates']} {offered}, {summary['forwarded']} were forwarded"
    if "false_forwarded" not in summary:
        return f"{sentence}."
    sentence += f": {summary['false_forwarded']} of the {summary['false_candidates']} false ones"
    if harmless := summary.get("false_with_right_pose"):
        sentence += f" ({harmless} of them with a right pose)"
    true = f"{summary['true_forwarded']} of the {summary['true_candidates']} true ones"
    unjudged = summary["forwarded"] - summary["false_forwarded"] - summary["true_forwarded"]
    sentence += f", {true}, and {unjudged} unjudged" if unjudged else f" and {true}"
    closed = "" if is_pair_list else f", closing {summary['revisits_closed']} of {summary['revisits']} revisits"
    return f"{sentence}{closed}."


def blocked_counts(summary: dict[str, Any]) -> str:
    counts = ", ".join(f"{count} {code}" for code, count in summary["blocked"].items())
    return counts and f"Not forwarded: {counts}."


def shares(summary: dict[str, Any]) -> str:
    """The paper's metrics that are defined. FAR comes with its counts, as few first candidates may be false."""
    names = [name for name in ("recall_at_1", "precision", "coverage", "far", "score") if summary.get(name) is not None]
    counts = {"far": f" ({summary['fp']} of {summary['fp'] + summary['tn']})"} if "far" in names else {}
    return "  ".join(f"{name} {figure(summary[name])}{counts.get(name, '')}" for name in names)


def figure(share: float | None) -> str:
    """Never rounded to 0 or 1, as one false closure in thousands must not look like none."""
    if share is None:
        return "n/a"
    return "<0.001" if 0 < share < 0.001 else ">0.999" if 0.999 < share < 1 else f"{share:.3f}"


def metres(distance: float) -> str:
    return f"{distance:.2f} m" if distance >= 0.1 else f"{100 * distance:.1f} cm"
