"""A training that is recorded in a run folder, and can be stopped and resumed."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Any, cast

import gymnasium

from koopmanrl.agents.settings import LogTaskSettings
from koopmanrl.core import storage
from koopmanrl.core.checkpoint import snapshot
from koopmanrl.core.errors import InputError, is_the_environments, warn
from koopmanrl.core.files import PathLike, write_bytes, write_json, write_text
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.signals import Stopped, deferred
from koopmanrl.data.journal import holds_steps
from koopmanrl.models.search import Progress
from koopmanrl.runs import folder as folders
from koopmanrl.runs.algorithm import Algorithm
from koopmanrl.runs.checkpoints import stored_checkpoint, stored_warm_start
from koopmanrl.runs.cli import command_line
from koopmanrl.runs.config import as_config, read_config
from koopmanrl.runs.earlier_run import warm_start_of
from koopmanrl.runs.events import EventLog
from koopmanrl.runs.integrity import (
    note_logs,
    noted,
    require_same_environment,
    require_same_logs,
    require_same_run,
    spoilt_results,
)
from koopmanrl.runs.training import NO_CODE, Training, prepared
from koopmanrl.training.user_code import UserCode

Watcher = Callable[[Training, Path], bool | None]  # called after each piece of work; False stops the run


@dataclass(frozen=True)
class Outcome:
    folder: Path
    summary: dict[str, Any] | None  # None if a signal stopped the run
    signal: int | None = None
    training: Training | None = None  # if this sitting ran until the end, or until the watcher stopped it


@dataclass(frozen=True)
class Given:
    """What the caller adds to the settings."""

    env: gymnasium.Env | None = None
    code: UserCode = NO_CODE
    evaluating: Progress | None = None  # shows how far the final evaluation is


_NOTHING = Given()


def start_run(
    agent: Algorithm,
    settings: AgentSettings,
    run_dir: PathLike | None,
    watch: Watcher | None = None,
    given: Given = _NOTHING,
) -> Outcome:
    with deferred() as signals, _fresh_folder(agent, settings, run_dir) as folder:
        write_inputs(agent, settings, given.code, folder)
        return _record(agent, settings, folder, None, signals, watch, given)


def write_inputs(agent: Algorithm, settings: AgentSettings, code: UserCode, folder: Path) -> None:
    """All that `resume` needs, whatever becomes of the tables and of the earlier run."""
    for path, table in code.tables.items():
        write_bytes(path, table.as_npz(cast(LogTaskSettings, settings).columns))
    if settings.start_from:
        storage.save(folder / folders.START, "start", snapshot(warm_start_of(agent, settings)))
    note_logs(settings, folder)
    write_json(folder / folders.CONFIG, as_config(agent, settings))


@contextmanager
def _fresh_folder(agent: Algorithm, settings: AgentSettings, run_dir: PathLike | None) -> Iterator[Path]:
    """It is there before the first step. A mistake in the input takes it away again, unless it holds something."""
    if run_dir is not None:
        folders.require_free(run_dir)
    top = Path(folders.default_parent(agent.name) if run_dir is None else run_dir).absolute()
    if settings.start_from and top.resolve().is_relative_to(Path(settings.start_from).resolve()):
        raise InputError(
            f"{top} lies inside the run that it starts from, which is never changed. Choose another run_dir."
        )
    made = [place for place in (top, *top.parents) if not place.exists()]
    folder = None
    try:
        with folders.claimed(run_dir, agent.name, settings, settings.source) as folder:
            yield folder
    except (InputError, MemoryError):
        if folder and not (folder / folders.CHECKPOINT).exists() and not holds_steps(folder / folders.STEPS):
            with suppress(OSError):
                folders.undo_start(folder)
                for place in [folder, *made] if run_dir is None else made:
                    place.rmdir()
        raise


def stored_settings(agent: Algorithm, folder: PathLike) -> AgentSettings:
    return agent.settings(**read_config(agent, Path(folder) / folders.CONFIG))


def resume_run(agent: Algorithm, folder: Path, watch: Watcher | None = None, given: Given = _NOTHING) -> Outcome:
    """Go on from the last checkpoint, or from the start if there is none yet. A finished run is only repaired."""
    settings = stored_settings(agent, folder)
    with folders.held(folder), deferred() as signals:
        with _advising(f"Without that file, `resume` begins again, and takes the steps that {folders.STEPS} has."):
            saved = stored_checkpoint(folder / folders.CHECKPOINT)
        if saved:
            require_same_run(agent, settings, saved["config"], folder)
        with _advising("Without that file, `resume` writes it again."):
            summary = folders.stored_summary(folder)
        if summary and summary["status"] in folders.COMPLETE:
            if given.env:
                require_same_environment(given.env, given.code, folder)
            if spoilt := spoilt_results(settings, folder, saved):
                if not saved:
                    raise InputError(
                        f"{spoilt} There is no {folders.CHECKPOINT} to restore it from. "
                        f"Without {folders.SUMMARY}, `resume` begins again."
                    )
                with _restored(agent, settings, folder, saved, given) as training:
                    _write_results(training, folder)
                warn(f"{spoilt} It has been written again from the checkpoint.")
            return Outcome(folder, summary)
        if not saved:
            require_same_logs(folder)
        (folder / folders.SUMMARY).unlink(missing_ok=True)
        return _record(agent, settings, folder, saved, signals, watch, given)


@contextmanager
def _advising(advice: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {advice}") from None


@contextmanager
def _restored(
    agent: Algorithm,
    settings: AgentSettings,
    folder: Path,
    saved: storage.State | None,
    given: Given,
    signals: Sequence[int] = (),
) -> Iterator[Training]:
    code = noted(given.code, settings, folder)
    if settings.start_from:
        code = replace(code, warm_start=stored_warm_start(folder / folders.START))
    with prepared(agent, settings, given.env, code, folder / folders.STEPS, signals) as training:
        if saved:
            training.restore(saved["training"])
        yield training


def _record(
    agent: Algorithm,
    settings: AgentSettings,
    folder: Path,
    saved: storage.State | None,
    signals: list[int],
    watch: Watcher | None,
    given: Given,
) -> Outcome:
    """Where a piece of work is broken off, no checkpoint can be written. It is done again, from the journal."""
    try:
        with _restored(agent, settings, folder, saved, given, signals) as training:
            step = _learn(training, folder, saved["step"] if saved else -1, signals, watch)
            _write_results(training, folder)
            summary = training.summary(given.evaluating)
            if training.fallback:
                _save(training, folder, step)
            if summary["status"] != "stopped":
                write_json(folder / folders.SUMMARY, summary)  # last, since it marks the run as over
            return Outcome(folder, summary, training=training)
    except Stopped as stop:
        return Outcome(folder, None, stop.number)
    except Exception as error:
        if is_the_environments(error):
            how = "the same call, with resume=True" if settings.from_python else command_line("resume", folder)
            error.add_note(f"Every step so far is in {folder}. To go on: {how}")
        raise


def _learn(training: Training, folder: Path, after: int, signals: list[int], watch: Watcher | None) -> int:
    """Returns the last step that was logged."""
    saved_at = -math.inf
    with closing(EventLog(folder, after)) as events:
        for report in training.run():
            events.add(report, training.seconds)
            due = training.status == "finished" or monotonic() - saved_at >= training.settings.checkpoint_seconds
            if due:
                _save(training, folder, events.step)
                saved_at = monotonic()
            stopping = watch is not None and watch(training, folder) is False
            if (stopping or signals) and not due:
                _save(training, folder, events.step)
            if signals:
                raise Stopped(signals[0])
            if stopping:
                break
        return events.step


def _save(training: Training, folder: Path, step: int) -> None:
    if training.checkpoints:  # or else `resume` begins again, and the journal answers for the environment
        state = {"config": as_config(training.agent, training.settings), "step": step, "training": training.state()}
        storage.save(folder / folders.CHECKPOINT, "checkpoint", state)
    elif data := training.learner.seen_data():  # for `start_from`
        storage.save(folder / folders.DATA, "transitions", vars(data))
    _write_results(training, folder)


def _write_results(training: Training, folder: Path) -> None:
    rows = "".join(f"{episode.step},{episode.episodic_return!r}\n" for episode in training.episodes)
    try:
        write_text(folder / folders.RETURNS, "step,episodic_return\n" + rows)
    except PermissionError:  # on Windows, while a spreadsheet has it open
        warn(f"another program holds {folder / folders.RETURNS}. Close it; if the run ends first, `resume` writes it.")
    if training.policy and training.policy.storable:
        training.policy.save(folder / folders.POLICY)
    if not training.storable:
        return
    if tensor := training.learner.fitted_tensor():
        tensor.save(folder / folders.TENSOR)
    if model := training.learner.model():
        model.save(folder / folders.MODEL)
