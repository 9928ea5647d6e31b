"""What a run's summary says, as the labelled lines that are printed at its end."""

from collections.abc import Iterator
from typing import Any

from koopmanrl.commands.costs import cost_ratios, mean_cost, number

Rows = Iterator[tuple[str, str]]  # a label and a text


def findings(summary: dict[str, Any]) -> Rows:
    if model := summary.get("model"):
        yield from _of_the_model(model)
    if model and "trust" in model:
        yield from _of_the_actor_critic(summary, model)
    if (start := summary.get("start")) and (start["compared"] or start["kept"] == "earlier"):
        yield "Policy", _of_the_start(start)
    if (logs := summary.get("logs")) and "steps_used" not in logs:
        yield from _of_logs(summary, logs)
    if mpc := summary.get("mpc"):
        yield from _of_predictive_control(summary, mpc)
    if logs and "steps_used" not in logs:
        yield "", "These are predictions of the model fitted to the logs. Nothing was run on the real system."
        if not mpc:
            yield "", "For a moving target, limits on states or rates, or an unknown load, use `koopmanrl mpc`."
    cost = summary.get("cost")
    if cost and cost["source"] != "given" and (cost["source"] == "rewards" or cost["relative_error"] > 1e-5):
        fit = f"{cost['form']}, off by {cost['relative_error']:.2%} of its spread"
        yield "Cost model", f"fitted to the environment's {cost['source']}: {fit}"
    if not logs and "all_steps" in summary:
        calls = f"{summary['all_steps']:,} steps and {summary['all_resets']:,} resets"
        yield "In all", f"{calls}, including monitoring and evaluation"
    if evaluation := summary["evaluation"]:
        yield from _of_the_evaluation(evaluation)
    elif not logs:
        yield "Mean cost", "not measured"


def _of_the_model(model: dict[str, Any]) -> Rows:
    share = 100 * model["relative_error"]
    percent = "below 0.001" if share < 0.001 else f"{share:.2g}" if share < 10 else f"{share:,.0f}"
    kind = "held-out" if model.get("held_out", True) else "one-step"
    text = f"{model['dictionary']}, {kind} error {percent}% of a typical step"
    if "median_error" in model:
        text += f" (its median over recent rounds is {model['median_error']:.1%})"
    if model["noisy"]:
        text += ", noise included"
    yield "Tensor", text
    if components := model.get("directions"):
        yield "", f"It works in {components} principal components." + " The policy is its LQR." * ("trust" not in model)


def _of_the_actor_critic(summary: dict[str, Any], model: dict[str, Any]) -> Rows:
    trust = f"trust in the tensor {model['trust']:.0%}"
    if logs := summary.get("logs"):
        yield "Learnt", f"offline, from {logs['steps_used']:,} of {logs['rows']:,} logged steps; {trust}"
        if behaviour := summary.get("behaviour"):
            yield "Behaviour", f"the states leave {behaviour['unexplained']:.0%} of the actions' variance unexplained"
        yield "", "Nothing was run on the real system. `koopmanrl evaluate --env_id` tries the policy in a simulator."
    else:
        repeat = f", with each action held for {model['stride']} steps" if model["stride"] > 1 else ""
        yield "Learnt", f"online ({summary['by_trials']}){repeat}; {trust}"
    if "history" in model:
        yield "History", f"{model['history']} observations; call policy.reset() before each episode"


def _of_the_start(start: dict[str, Any]) -> str:
    if "new_cost" not in start:
        return "the earlier run's"
    kept = (
        "the earlier run's, which no new one beat"
        if start["kept"] == "earlier"
        else "a new one, which beat the earlier"
    )
    return f"{kept} {start['compared']} (new {number(start['new_cost'])}, earlier {number(start['earlier_cost'])})"


def _of_logs(summary: dict[str, Any], logs: dict[str, Any]) -> Rows:
    if "rows_used" in logs and (left_out := logs["rows"] - logs["rows_used"]) > 0:
        yield "", f"It leaves out {left_out:,} rows that are clipped or far from the starts, and `fit` does not."
    yield "History", f"{logs['history']} state(s); call policy.reset() before each episode"
    if late := [f"{steps} steps for {name!r}" for name, steps in logs.get("dead_time", {}).items() if steps]:
        yield "Dead time", ", ".join(late)
    if (logs.get("loads") or 1) > 1:
        yield "Loads", f"the logs were under {logs['loads']} different ones; the model is for the first"
    if "steps" in logs:
        yield "Cost", f"{number(summary['predicted_cost'])} over {logs['steps']:,} steps"
    if equilibrium := summary.get("rests_at"):
        yield "Rests at", ", ".join(f"{name} = {value:.5g}" for name, value in equilibrium.items())


def _of_the_evaluation(evaluation: dict[str, Any]) -> Rows:
    cut = f", cut at {evaluation['cut_at']:,} steps" if evaluation.get("cut_at") else ""
    yield "Mean cost", f"{mean_cost(evaluation)} over {evaluation['episodes']} starts{cut}, deterministic policy"
    if reference := evaluation["reference"]:
        ratio, uncontrolled, lqr = cost_ratios(evaluation)
        yield "Cost ratio", f"{ratio} of {reference} (no control {uncontrolled}, LQR {lqr})"
    else:
        yield "No control", number(evaluation["no_control_cost"])


def _of_predictive_control(summary: dict[str, Any], mpc: dict[str, Any]) -> Rows:
    def listed(values: list[float]) -> str:
        return " ".join(f"{value:.3g}" for value in values)

    def settling(part: dict[str, Any]) -> str:
        return "does not settle" if part["settling_steps"] is None else f"settles in {part['settling_steps']} steps"

    yield "Plan", f"{mpc['moves']} moves over {mpc['horizon']} steps"
    if response := summary.get("response"):
        yield "Weights", "; ".join(f"{kind}s {listed(mpc[f'{kind}_weights'])}" for kind in ("state", "action", "move"))
        noise = listed(mpc["sensor_noise"])
        yield "Noise", f"{noise} on the sensors moves an action by {mpc['jitter']:.2%} of its range in a step"
        name = response["state"]
        if step := response["step"]:
            stepped = f"{name} from {step['from']:.4g} to {step['to']:.4g} {settling(step)}"
            yield "Target step", f"{stepped}, with an overshoot of {step['overshoot']:.2g}"
        load = response["load"]
        loaded = f"{listed(load['size'])} on the action moves {name} by {load['largest_error']:.2g}"
        yield "Load step", f"{loaded}{'' if step else ' beyond its zone'}, which {settling(load)}"
    for index, response in enumerate(summary.get("step_responses", ())):
        yield "" if index else "Plant", _of_step_response(response)
    if margins := summary.get("margins"):
        yield from zip(("Margins", ""), margins_in_words(margins, len(mpc["move_weights"])), strict=True)


def _of_step_response(response: dict[str, Any]) -> str:
    def banded(band: dict[str, float]) -> str:
        return f"{band['value']:.3g} ({band['low']:.3g} to {band['high']:.3g})"

    pair = f"{response['input']} on {response['state']}"
    gain = response["steady_gain"]
    rise = response["rise_steps"]
    if gain and rise is not None:
        return f"{pair}: steady gain {banded(gain)}, 63% of it after {rise} steps"
    steady = f"steady gain {banded(gain)}" if gain else "may integrate"
    return f"{pair}: {steady}; a step of 1 moves it by {banded(response['change'])} in {response['after_steps']} steps"


def margins_in_words(margins: dict[str, Any], actions: int) -> list[str]:
    """Those of the likeliest plant, and the worst of the plausible ones."""

    def worded(part: dict[str, Any]) -> str:
        highest = part["highest_gain"]
        delay = part["delay_steps"]
        up_to = f"to {highest:.3g} times" if highest else "times, and any higher,"
        more_delay = "any more delay" if delay is None else f"{delay:.3g} steps more delay"
        return f"from {part['lowest_gain']:.2g} {up_to} the gain, and with {more_delay}"

    return [
        f"stable {worded(margins)}" + ", for one action at a time" * (actions > 1),
        f"at worst, {worded(margins['worst'])}",
    ]
