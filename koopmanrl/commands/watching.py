"""What a run prints: its first line, its progress and its closing summary."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from koopmanrl.commands.costs import cost_ratios, mean_cost, number
from koopmanrl.core.settings import AgentSettings
from koopmanrl.learning.settings import TensorSettings
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.cli import command_line, note_driver, spelled_settings
from koopmanrl.runs.config import algorithm_changes
from koopmanrl.runs.display import duration, progress
from koopmanrl.runs.folder import POLICY, SUMMARY
from koopmanrl.runs.recording import Outcome, Watcher
from koopmanrl.runs.training import Training


def watched(agent: Agent, settings: AgentSettings, run: Callable[[Watcher], Outcome]) -> int:
    """Run, and return the exit status."""
    changes = spelled_settings(algorithm_changes(agent, settings))
    preset = f"preset {settings.preset}" + (f" (with {changes})" if changes else "")
    print(f"{agent.name.upper()} on {settings.source}, {preset}, seed {settings.seed}")
    if isinstance(settings, TensorSettings):
        note_driver(settings.lstsq_driver)
    announced = False
    with progress(agent.name.upper()) as update:

        def watch(training: Training, folder: Path) -> None:
            nonlocal announced
            if not announced:
                print(f"Writing to {folder}")
                announced = True
            latest = f", last return {training.episodes[-1].episodic_return:,.1f}" if training.episodes else ""
            update(training.learner.done, training.learner.total, f"{training.learner.unit}{latest}")

        outcome = run(watch)
    return _close(outcome)


def _close(outcome: Outcome) -> int:
    folder, summary = outcome.folder, outcome.summary
    if summary is None:
        print(f"Stopped, with a checkpoint. To go on:\n  {command_line('resume', folder)}")
        return 128 + (outcome.signal or 0)
    if summary["status"] == "failed":
        kept = "Its last good policy is" if (folder / POLICY).exists() else "It had no policy yet. Its settings are"
        print(f"error: the run diverged: {summary['failure']}. {kept} in {folder}.", file=sys.stderr)
        return 1
    logs = summary.get("logs")
    data = f"{logs['rows']:,} logged rows" if logs else f"{summary['env_steps']:,} simulator steps"
    print(f"\nFinished in {duration(summary['seconds'])}, having learnt from {data}.")
    for label, text in _findings(summary):
        print(f"  {label:<12}{text}")
    print(f"  {'Run folder':<12}{folder}")
    if warnings := summary.get("warnings"):
        print(f"  {'Warnings':<12}{len(warnings)}, which are kept in its {SUMMARY}")
    print("\nNext:")
    tensorboard = Path(sys.executable).with_name("tensorboard")
    for line in (
        command_line("plot", folder),
        command_line("explain" if logs else "evaluate", folder),
        shlex.join([str(tensorboard) if tensorboard.exists() else "tensorboard", "--logdir", str(folder)]),
        f"in Python: koopmanrl.load({str(folder)!r}).act(observation)",
    ):
        print(f"  {line}")
    return 0


def _findings(summary: dict[str, Any]) -> list[tuple[str, str]]:
    rows = []
    if model := summary.get("model"):
        share = 100 * model["relative_error"]
        percent = "below 0.001" if share < 0.001 else f"{share:.2g}" if share < 10 else f"{share:,.0f}"
        error = f"held-out error {percent}% of a typical step"
        if "median_error" in model:
            error += f" (median {model['median_error']:.1%})"
        rows.append(("Tensor", f"{model['dictionary']}, {error}" + (", noise included" if model["noisy"] else "")))
        if model.get("directions") or model.get("stride", 1) > 1:
            parts = [f"{model['directions']} leading directions"] if model.get("directions") else []
            parts += [f"steps that span {model['stride']} of the environment's"] if model.get("stride", 1) > 1 else []
            rows.append(("", f"It works in {', and in '.join(parts)}."))
    if trial := summary.get("trial"):
        why = f" ({summary['by_trials']})" if summary["by_trials"] else ""
        rows.append(("Chosen by", f"real episodes{why}: the {trial['kind']} policy of step {trial['at_step']:,}"))
    if logs := summary.get("logs"):
        if (left_out := logs["rows"] - logs.get("rows_used", logs["rows"])) > 0:
            rows.append(
                ("", f"It leaves out {left_out:,} rows that are clipped or far from the starts, and `fit` does not.")
            )
        rows.append(("History", f"{logs['history']} state(s); call policy.reset() before each episode"))
        rows.append(("Cost", f"{number(summary['predicted_cost'])} over {logs['steps']:,} steps"))
        rows.append(("", "This is a prediction of the model fitted to the logs. Nothing was run on the real system."))
    if (
        (cost := summary.get("cost"))
        and cost["source"] != "given"
        and (cost["source"] == "rewards" or cost["relative_error"] > 1e-5)
    ):
        fit = f"{cost['form']}, off by {cost['relative_error']:.2%} of its spread"
        rows.append(("Cost model", f"fitted to the environment's {cost['source']}: {fit}"))
    if not (evaluation := summary["evaluation"]):
        return rows
    rows.append(("Mean cost", f"{mean_cost(evaluation)} over {evaluation['episodes']} starts, deterministic policy"))
    if evaluation["reference"]:
        ratio, idle, lqr = cost_ratios(evaluation)
        rows.append(("Cost ratio", f"{ratio} of {evaluation['reference']} (no control {idle}, LQR {lqr})"))
    else:
        rows.append(("No control", number(evaluation["no_control_cost"])))
    return rows
