"""What a run's summary says, as the labelled lines that are printed at its end."""

from typing import Any

from koopmanrl.commands.costs import cost_ratios, mean_cost, number


def _of_logs(summary: dict[str, Any], logs: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("History", f"{logs['history']} state(s); call policy.reset() before each episode")]
    if late := [f"{steps} steps for {name!r}" for name, steps in logs.get("dead_time", {}).items() if steps]:
        rows.append(("Dead time", ", ".join(late)))
    if (logs.get("loads") or 1) > 1:
        rows.append(("Loads", f"the logs were under {logs['loads']} different ones; the model is for the first"))
    if "steps" in logs:
        rows.append(("Cost", f"{number(summary['predicted_cost'])} over {logs['steps']:,} steps"))
    if rest := summary.get("rests_at"):
        rows.append(("Rests at", ", ".join(f"{name} = {value:.5g}" for name, value in rest.items())))
    return rows


def _of_predictive_control(mpc: dict[str, Any], response: dict[str, Any] | None) -> list[tuple[str, str]]:
    def listed(values: list[float]) -> str:
        return " ".join(f"{value:.3g}" for value in values)

    def settling(part: dict[str, Any]) -> str:
        return "does not settle" if part["settling_steps"] is None else f"settles in {part['settling_steps']} steps"

    rows = [("Plan", f"{mpc['moves']} moves over {mpc['horizon']} steps")]
    if response:
        step, load, name = response["step"], response["load"], response["state"]
        weights = (f"{kind}s {listed(mpc[f'{kind}_weights'])}" for kind in ("state", "action", "move"))
        jitter = f"moves an action by {mpc['jitter']:.2%} of its range in a step"
        stepped = f"{name} from {step['from']:.4g} to {step['to']:.4g} {settling(step)}"
        loaded = f"{listed(load['size'])} on the action moves {name} by {load['largest_error']:.2g}"
        rows += [
            ("Weights", "; ".join(weights)),
            ("Noise", f"{listed(mpc['sensor_noise'])} on the sensors {jitter}"),
            ("Target step", f"{stepped}, with an overshoot of {step['overshoot']:.2g}"),
            ("Load step", f"{loaded}, which {settling(load)}"),
        ]
    return rows


def _of_step_response(response: dict[str, Any]) -> str:
    def banded(band: dict[str, float]) -> str:
        return f"{band['value']:.3g} ({band['low']:.3g} to {band['high']:.3g})"

    pair, gain, rise = f"{response['input']} on {response['state']}", response["steady_gain"], response["rise_steps"]
    if gain and rise is not None:
        return f"{pair}: steady gain {banded(gain)}, 63% of it after {rise} steps"
    steady = f"steady gain {banded(gain)}" if gain else "may integrate"
    return f"{pair}: {steady}; a step of 1 moves it by {banded(response['change'])} in {response['after_steps']} steps"


def margins_in_words(margins: dict[str, Any], actions: int) -> list[str]:
    """Those of the likeliest plant, and the worst of the plausible ones."""

    def worded(part: dict[str, Any]) -> str:
        highest, delay = part["highest_gain"], part["delay_steps"]
        gains = f"from {part['lowest_gain']:.2g} " + (
            f"to {highest:.3g} times" if highest else "times, and any higher,"
        )
        return f"{gains} the gain, and with " + ("any more delay" if delay is None else f"{delay:.3g} steps more delay")

    return [
        f"stable {worded(margins)}" + ", for one action at a time" * (actions > 1),
        f"at worst, {worded(margins['worst'])}",
    ]


def _of_the_start(start: dict[str, Any]) -> str:
    text = (
        "the earlier run's, which no new one beat"
        if start["kept"] == "earlier"
        else "a new one, which beat the earlier"
    )
    if "new_cost" in start:
        return f"{text} {start['compared']} (new {number(start['new_cost'])}, earlier {number(start['earlier_cost'])})"
    return "the earlier run's"


def findings(summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    if model := summary.get("model"):
        share = 100 * model["relative_error"]
        percent = "below 0.001" if share < 0.001 else f"{share:.2g}" if share < 10 else f"{share:,.0f}"
        error = f"{'held-out' if model.get('held_out', True) else 'one-step'} error {percent}% of a typical step"
        if "median_error" in model:
            error += f" (median {model['median_error']:.1%})"
        rows.append(("Tensor", f"{model['dictionary']}, {error}" + (", noise included" if model["noisy"] else "")))
        if model.get("directions"):
            rows.append(("", f"It works in {model['directions']} leading directions."))
    start = summary.get("start")
    start_decides = start and (start["compared"] or start["kept"] == "earlier")
    if model and "trust" in model:
        held = f", with each action held for {model['stride']} steps" * (model["stride"] > 1)
        rows.append(("Learnt", f"online ({summary['by_trials']}){held}; trust in the tensor {model['trust']:.0%}"))
    elif (trial := summary.get("trial")) and not start_decides:
        rows.append(("Chosen by", f"real episodes: the {trial['kind']} policy of step {trial['at_step']:,}"))
    if start and start_decides:
        rows.append(("Policy", _of_the_start(start)))
    if logs := summary.get("logs"):
        if (left_out := logs["rows"] - logs.get("rows_used", logs["rows"])) > 0:
            rows.append(
                ("", f"It leaves out {left_out:,} rows that are clipped or far from the starts, and `fit` does not.")
            )
        rows += _of_logs(summary, logs)
    if mpc := summary.get("mpc"):
        rows += _of_predictive_control(mpc, summary.get("response"))
    for i, response in enumerate(summary.get("step_responses", ())):
        rows.append(("" if i else "Plant", _of_step_response(response)))
    if margins := summary.get("margins"):
        rows += zip(("Margins", ""), margins_in_words(margins, len(summary["mpc"]["move_weights"])), strict=True)
    if logs:
        rows.append(("", "These are predictions of the model fitted to the logs. Nothing was run on the real system."))
    if logs and not mpc:
        rows.append(("", "For a moving target, limits on states or rates, or an unknown load, use `koopmanrl mpc`."))
    if (
        (cost := summary.get("cost"))
        and cost["source"] != "given"
        and (cost["source"] == "rewards" or cost["relative_error"] > 1e-5)
    ):
        fit = f"{cost['form']}, off by {cost['relative_error']:.2%} of its spread"
        rows.append(("Cost model", f"fitted to the environment's {cost['source']}: {fit}"))
    if not logs and "all_steps" in summary:
        counts = f"{summary['all_steps']:,} steps and {summary['all_resets']:,} resets"
        rows.append(("In all", f"{counts}, with those that nothing was learnt from"))
    if not (evaluation := summary["evaluation"]):
        return rows + [("Mean cost", "not measured")] * (not logs)
    cut = f", cut at {evaluation['cut_at']:,} steps" if evaluation.get("cut_at") else ""
    rows.append(
        ("Mean cost", f"{mean_cost(evaluation)} over {evaluation['episodes']} starts{cut}, deterministic policy")
    )
    if evaluation["reference"]:
        ratio, idle, lqr = cost_ratios(evaluation)
        rows.append(("Cost ratio", f"{ratio} of {evaluation['reference']} (no control {idle}, LQR {lqr})"))
    else:
        rows.append(("No control", number(evaluation["no_control_cost"])))
    return rows
