"""A training that is recorded in a run folder, and can be stopped and resumed."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from time import monotonic
from typing import Any

from koopmanrl.core import storage
from koopmanrl.core.errors import InputError
from koopmanrl.core.files import PathLike, make_folder, write_json, write_text
from koopmanrl.core.settings import AgentSettings
from koopmanrl.learning.learner import Report
from koopmanrl.runs import folder as folders
from koopmanrl.runs.agent import Agent
from koopmanrl.runs.config import as_config, read_config
from koopmanrl.runs.events import EventLog
from koopmanrl.runs.training import Training, prepared

Watcher = Callable[[Training, Path], None]  # called after each piece of work

_ECHO_SECONDS = 0.5  # `timeout` and some shells send one signal twice, and so soon after, it counts once


@dataclass(frozen=True)
class Outcome:
    folder: Path
    summary: dict[str, Any] | None  # None if a signal stopped the run
    signal: int | None = None


def start_run(agent: Agent, settings: AgentSettings, run_dir: PathLike | None, watch: Watcher | None = None) -> Outcome:
    if run_dir is not None:
        folders.require_free(run_dir)
    with prepared(agent, settings) as training, _deferred_signals() as signals:
        # The first piece of work meets the last possible mistakes in the input, so the folder is made after it.
        reports = training.run()
        first = list(islice(reports, 1))
        folder = folders.new_folder(agent.name, settings, settings.source) if run_dir is None else make_folder(run_dir)
        with folders.held(folder):
            folders.require_free(folder)
            write_json(folder / folders.CONFIG, as_config(agent, settings))
            return _record(training, chain(first, reports), folder, None, signals, watch)


def stored_settings(agent: Agent, folder: PathLike) -> AgentSettings:
    return agent.settings(**read_config(agent, Path(folder) / folders.CONFIG))


def resume_run(agent: Agent, folder: Path, watch: Watcher | None = None) -> Outcome:
    """Go on from the last checkpoint, or from the start if there is none yet. A finished run is left alone."""
    settings, checkpoint = stored_settings(agent, folder), folder / folders.CHECKPOINT
    with folders.held(folder):
        saved = storage.load(checkpoint, {"checkpoint": dict}) if checkpoint.exists() else None
        if saved:
            _require_same_run(agent, settings, saved["config"], folder)
        if (summary := folders.stored_summary(folder)) and summary["status"] == "finished":
            return Outcome(folder, summary)
        with prepared(agent, settings) as training, _deferred_signals() as signals:
            if saved:
                training.restore(saved["training"])
            return _record(training, training.run(), folder, saved["step"] if saved else -1, signals, watch)


def _require_same_run(agent: Agent, settings: AgentSettings, saved: dict[str, Any], folder: Path) -> None:
    for name, value in as_config(agent, settings).items():
        if name not in ("format_version", "checkpoint_seconds") and saved.get(name, value) != value:
            raise InputError(
                f"{folder / folders.CHECKPOINT} belongs to another run: its {name} is {saved[name]!r}, "
                f"but {folders.CONFIG} says {value!r}."
            )


def _record(
    training: Training,
    reports: Iterator[Report],
    folder: Path,
    resumed_after: int | None,
    signals: list[int],
    watch: Watcher | None,
) -> Outcome:
    learner, saved_at = training.learner, -float("inf")
    with closing(EventLog(folder, resumed_after)) as events:
        for report in reports:
            events.add(report, training.seconds)
            stop = bool(signals)
            last = learner.done >= learner.total
            due = monotonic() - saved_at >= training.settings.checkpoint_seconds
            if stop or last or due:
                state = {"config": as_config(training.agent, training.settings), "step": report.step}
                storage.save(folder / folders.CHECKPOINT, "checkpoint", state | {"training": training.state()})
                _write_results(training, folder)
                saved_at = monotonic()
            if watch:
                watch(training, folder)
            if stop and not last:
                return Outcome(folder, None, signals[0])
    _write_results(training, folder)
    summary = training.summary()
    write_json(folder / folders.SUMMARY, summary)  # last, since it marks the run as over
    return Outcome(folder, summary)


def _write_results(training: Training, folder: Path) -> None:
    rows = "".join(f"{episode.step},{episode.episodic_return!r}\n" for episode in training.episodes)
    write_text(folder / folders.RETURNS, "step,episodic_return\n" + rows)
    if training.policy is not None:
        training.policy.save(folder / folders.POLICY)
    if training.learner.tensor is not None:
        training.learner.tensor.save(folder / folders.TENSOR)
    if model := training.learner.model():
        model.save(folder / folders.MODEL)


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Note Ctrl-C and SIGTERM in a list, so that the work under way can end. A later second one acts at once."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    first_at = 0.0

    def note(number: int, _: Any) -> None:
        nonlocal first_at
        if not received:
            first_at = monotonic()
        elif monotonic() - first_at > _ECHO_SECONDS:
            raise KeyboardInterrupt
        received.append(number)

    before = {number: signal.signal(number, note) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
