"""An evaluation in words."""

from typing import Any


def number(value: float | None) -> str:
    return "diverged" if value is None else f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def mean_cost(evaluation: dict[str, Any]) -> str:
    interval = evaluation["interval"]
    return number(evaluation["mean_cost"]) + (
        f" (95%: {number(interval[0])} to {number(interval[1])})" if interval else ""
    )


def cost_ratios(evaluation: dict[str, Any]) -> list[str]:
    """Of the policy, of no control and of LQR."""
    costs = (evaluation[name] for name in ("mean_cost", "no_control_cost", "lqr_cost"))
    return ["diverged" if cost is None else f"{cost / evaluation['reference_cost']:.4f}" for cost in costs]
