"""Signs that a run has failed, each with its likely cause and the next thing to try."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.transitions import Transitions
from koopmanrl.models.hidden_state import needed_history
from koopmanrl.policies.base import Policy
from koopmanrl.policies.predictive.policy import PredictivePolicy

_GAIN = 0.01  # of the cost of no control, or of all that might be gained: less is none, unless that is near the best
_CONSTANT = 1e-3  # of the actions' range
_POOR = 0.2  # of a step, for a model that chose the policy by itself
_POOR_ONLINE = 0.5  # likewise, but its median, where real steps correct it
_POOR_IN_NOISE = 1.2  # likewise, where noise may be the whole of a step
_FAR = 0.5  # of the greater of two costs, and at least...
_FAR_OF_GAIN = 0.2  # ...this share of what control gains
_FAR_IN_TRAINING = 0.35  # in place of _FAR, for the cost of episodes during training
_AT_ONCE_STEPS = 5
_AT_ONCE_SHARE = 0.02  # of the time limit
_ROWS = 5000
_MORE = "Try three times the total_timesteps, or another seed."


def diagnose(summary: dict[str, Any], policy: Policy, data: Transitions | None, limit: int | None) -> Iterator[str]:
    """`data` are the simulator's steps, if the agent keeps them, and `limit` is the length of an episode."""
    if summary.get("found_goal") is False:
        yield (
            "the rewards never depended on the state or on how an episode ended, so there was nothing to learn. "
            "The goal may be too far to find: add a reward for coming nearer, or raise total_timesteps."
        )
    model = summary.get("model")
    if model and "model" in summary.get("classes", ()):
        if (error := model["relative_error"]) > (_POOR_IN_NOISE if model["noisy"] else _POOR):
            yield f"your model's error is {error:.0%} of a step. Check that it gives this system's next state."
    # A regulator of many states is linear on purpose, and need hold only near its target.
    elif model and ("trust" in model or "directions" not in model):
        yield from _of_the_model(model, data, online="trust" in model)
    evaluation = summary["evaluation"]
    if data is not None and limit is not None and not isinstance(policy, PredictivePolicy):  # that plans row by row
        steps = evaluation and not evaluation["cut_at"] and evaluation["mean_steps"]
        yield from _of_the_policy(policy, data, steps or limit, limit)
    if evaluation:
        # As if every step were as cheap as the cheapest one seen.
        steps = evaluation["cut_at"] or limit or 0
        least = None if data is None or data.terminated.any() else steps * float(data.cost.min())
        trial = None if summary.get("start", {}).get("playoff_steps") else summary.get("trial")  # that did not choose
        yield from _of_the_cost(evaluation, summary.get("predicted_cost"), trial, least)


def _of_the_model(model: dict[str, Any], data: Transitions | None, online: bool) -> Iterator[str]:
    error = model.get("median_error", model["relative_error"]) or 0.0
    if error <= (_POOR_ONLINE if online else _POOR):
        return
    if data is None and online:
        yield (
            f"the model's error is {error:.0%} of a step. Unless that is noise, check that the log's rows are in the "
            "order of time, and that its episodes' ends are marked. Or name the columns of next_state."
        )
        return
    if (
        data is not None
        and "history" not in model
        and (history := needed_history(data, Standardiser.of_std(data.u))) > 1
    ):
        yield (
            f"the model's error is {error:.0%} of a step, and the last {history} observations predict it far better. "
            "The observation may hide part of the state, such as a velocity: add that, or use sakc or skvi with "
            f"history={history}."
        )
    elif not model["noisy"]:
        advice = _MORE if online else "Leave the orders and the regressor automatic, or try trials=true."
        yield (
            f"the model is poor: its error is {error:.0%} of a step, and the environment draws no noise from "
            f"its np_random. Its dynamics may have impacts or hidden states, or there is too little data. {advice}"
        )


def _of_the_policy(policy: Policy, data: Transitions, steps: float, limit: int) -> Iterator[str]:
    policy.reset()
    actions = policy.action(data.thinned(_ROWS).x, None)
    policy.reset()
    if (np.ptp(actions, axis=0) <= _CONSTANT * (policy.high - policy.low)).all():
        yield (
            f"the policy is a constant, {actions[0].round(4).tolist()}, at every state that was seen. Either the "
            f"actions cost more than they can gain, or their effect on the reward was not learnt. {_MORE}"
        )
    ended = data.terminated
    at_once = ended.any() and steps <= max(_AT_ONCE_STEPS, _AT_ONCE_SHARE * limit) < limit
    if at_once and (ended.all() or data.cost[ended].mean() >= data.cost[~ended].min()):  # a bonus marks a goal
        cause = f"The system may be too fast or too unstable for the actions' bounds. {_MORE}"
        if data.cost.mean() > 0:
            cause = "Steps cost and ending is free, so it pays to end: unless that is the goal, reward each step."
        yield f"episodes end at once, after {steps:.1f} of {limit:,} steps. {cause}"


def _of_the_cost(
    evaluation: dict[str, Any], predicted: float | None, trial: dict[str, Any] | None, least: float | None
) -> Iterator[str]:
    cost = evaluation["mean_cost"]
    uncontrolled = evaluation["no_control_cost"]
    if cost is None:
        yield (
            "the system diverged under this policy, or its sensors failed: `koopmanrl evaluate` measures it again. "
            f"If that ends alike, the policy goes where the model does not hold. {_MORE}"
        )
        return
    near_the_best = (evaluation["cost_ratio"] or np.inf) < 1 + _GAIN
    margin = _GAIN * max(abs(uncontrolled or 0), 0 if least is None or uncontrolled is None else uncontrolled - least)
    if uncontrolled is not None and cost >= uncontrolled - margin and not near_the_best:
        verdict = "worse than" if cost > uncontrolled + 2 * margin else "no better than"
        yield (
            f"this policy does {verdict} no control: it costs {cost:.4g} against {uncontrolled:.4g}. Unless there is "
            f"nothing to gain, it had too few steps or found a poor local optimum. {_MORE} "
            "If the observation is noisy or incomplete, sakc and skvi may need a longer history."
        )
    if (expected := trial["cost"] if trial else predicted) is None or evaluation["cut_at"]:
        return
    low, high = evaluation["interval"] or (cost, cost)
    larger = max(abs(cost), abs(expected))
    least_gap = _FAR_OF_GAIN * abs((uncontrolled or 0) - cost)
    if trial and cost - expected > max(_FAR_IN_TRAINING * larger, least_gap):
        yield (
            f"the policy cost {expected:.4g} in its trials, but {cost:.4g} in the evaluation. It may succeed from "
            f"only some starts, or have leaned on the exploration noise. {_MORE}"
        )
    if not trial and max(low - expected, expected - high) > max(_FAR * larger, least_gap):
        yield (
            f"the model predicted a cost of {expected:.4g}, but the evaluation measured {cost:.4g}. The model or "
            "the fitted cost is wrong where the policy goes. Try trials=true, so that real steps correct it."
        )
