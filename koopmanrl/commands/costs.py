"""An evaluation in words."""

from typing import Any


def number(value: float | None) -> str:
    if value is None:
        return "diverged"
    return f"{value:,.1f}" if 100 <= abs(value) < 1e9 else f"{value:.4g}"


def mean_cost(evaluation: dict[str, Any]) -> str:
    text = number(evaluation["mean_cost"])
    if interval := evaluation["interval"]:
        text += f" (95%: {' to '.join(map(number, interval))})"
    return text


def cost_ratios(evaluation: dict[str, Any]) -> list[str]:
    """Of the policy, of no control and of LQR."""
    costs = (evaluation[name] for name in ("mean_cost", "no_control_cost", "lqr_cost"))
    return ["diverged" if cost is None else f"{cost / evaluation['reference_cost']:.4f}" for cost in costs]
