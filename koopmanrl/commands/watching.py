"""What a run prints: its first line, its progress and its closing summary."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.commands.findings import findings
from koopmanrl.core.settings import AgentSettings
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.cli import command_line, note_driver, spelled_settings
from koopmanrl.runs.config import algorithm_changes
from koopmanrl.runs.display import RunProgress, duration
from koopmanrl.runs.folder import POLICY, SUMMARY, WORSE
from koopmanrl.runs.recording import Given, Outcome, Watcher
from koopmanrl.runs.training import Training


def watched(agent: Algorithm, settings: AgentSettings, run: Callable[[Watcher, Given], Outcome]) -> int:
    """Run, and return the exit status."""
    changes = spelled_settings(algorithm_changes(agent, settings))
    preset = f"preset {settings.preset}" + (f" (but for {changes})" if changes else "")
    start = f", going on from {settings.start_from}" if settings.start_from else ""
    print(f"{agent.name.upper()} on {settings.place}, {preset}, seed {settings.seed}{start}")
    if isinstance(settings, TensorSettings):
        note_driver(settings.lstsq_driver)
    announced = False
    with RunProgress(agent.name.upper()) as bars:

        def watch(training: Training, folder: Path) -> None:
            nonlocal announced
            if not announced:
                print(f"Writing to {folder}")
                announced = True
            bars.learning(training)

        outcome = run(watch, Given(evaluating=bars.evaluating))
    return _close(outcome)


def _close(outcome: Outcome) -> int:
    folder = outcome.folder
    summary = outcome.summary
    if summary is None:
        print(f"Stopped, and nothing is lost. To go on:\n  {command_line('resume', folder)}")
        return 128 + (outcome.signal or 0)
    if summary["status"] == "failed":
        kept = "Its last good policy is" if (folder / POLICY).exists() else "It had no policy yet. Its settings are"
        print(f"error: the run failed: {summary['failure']}. {kept} in {folder}.", file=sys.stderr)
        if summary.get("failure_of") == "environment":
            print(f"Once the environment is mended: {command_line('resume', folder)}", file=sys.stderr)
        return 1
    logs = summary.get("logs")
    data = f"{logs['rows']:,} logged rows" if logs else f"{summary['env_steps']:,} simulator steps"
    if inherited := summary.get("start", {}).get("steps"):
        data += f", and {inherited:,} of the earlier run"
    print(f"\nFinished in {duration(summary['seconds'])}, having learnt from {data}.")
    for label, text in findings(summary):
        print(f"  {label:<12}{text}")
    print(f"  {'Run folder':<12}{folder}")
    if warnings := summary.get("warnings"):
        print(f"  {'Warnings':<12}{len(warnings)}, which are kept in its {SUMMARY}")
    if summary["status"] == WORSE:
        print(f"error: the best policy that was tried does worse than no control. It is in {folder}.", file=sys.stderr)
        return 3
    print("\nNext:")
    tensorboard = Path(sys.executable).with_name("tensorboard")
    driving = "" if logs or summary["evaluation"] else "    # takes steps of the environment"
    offline = logs and "trust" in summary["model"]
    for line in (
        command_line("evaluate", folder, "--env_id", "ID") if offline else command_line("plot", folder) + driving,
        command_line("explain" if logs else "evaluate", folder) + driving,
        command_line("export", folder, "--output_dir", folder / "c"),
        shlex.join([str(tensorboard) if tensorboard.exists() else "tensorboard", "--logdir", str(folder)]),
        f"in Python: koopmanrl.load({str(folder)!r}).act(observation)",
    ):
        print(f"  {line}")
    return 0
