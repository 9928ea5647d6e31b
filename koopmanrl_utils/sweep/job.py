"""One run, as a worker sees it. Jobs and results are plain data, since they pass between processes."""

import time
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import DivergedError, InputError, KoopmanWarning
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import AgentSettings
from koopmanrl.runs.folder import CHECKPOINT, CONFIG, stored_config
from koopmanrl_utils.processes import Worker, WorkerLost
from koopmanrl_utils.sweep.plan import difference, settings_of

_SCORED_EPISODES, _SCORED_NOISY_EPISODES, _SCORED_SERIAL_EPISODES = 64, 512, 20
_ATTEMPTS = 3  # at a run whose process is lost


@dataclass(frozen=True)
class Job:
    folder: str
    config: dict[str, Any]  # what its config.json is to hold
    score_on: str | None = None  # names the random stream of the episodes on which the policy is scored
    pause_after: float | None = None  # seconds, after which it stops at its next checkpoint


@dataclass(frozen=True)
class Result:
    # A run that diverged would do so again. After an error, or when its process was lost, it is worth another try.
    status: str  # finished, diverged, error, lost or paused
    message: str = ""
    details: str = ""
    score: float | None = None  # the mean cost
    warnings: list[str] = field(default_factory=list)


class _Pause(Exception):
    pass


def perform_in(worker: Worker, job: Job) -> Result:
    for _ in range(_ATTEMPTS):
        try:
            result = worker.call(perform, job)
        except WorkerLost as error:
            result = Result("lost", str(error))
        if result.status != "lost":
            return result
    return Result("lost", f"{result.message}, on each of {_ATTEMPTS} attempts")


def perform(job: Job) -> Result:
    """Start the run or go on with it. Whatever goes wrong is part of the result."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", KoopmanWarning)
        try:
            outcome = _train(job)
        except _Pause:
            outcome = {"status": "paused"}
        except InputError as error:
            outcome = {"status": "error", "message": str(error)}
        except (Exception, SystemExit) as error:  # a user's environment may raise anything
            message = f"{type(error).__name__}: {error}"
            outcome = {"status": "error", "message": message, "details": traceback.format_exc()}
    return Result(**outcome, warnings=list(dict.fromkeys(str(warning.message) for warning in caught)))


def _train(job: Job) -> dict[str, Any]:
    from koopmanrl.runs.recording import resume_run, start_run

    (agent, settings), folder = settings_of(job.config), Path(job.folder)
    started = time.monotonic()
    checkpoints = set()  # those seen since the pause fell due

    def pause_when_saved(*_: object) -> None:
        if job.pause_after is None or time.monotonic() - started < job.pause_after:
            return
        # Waiting for a new checkpoint loses no work, and makes sure that each sitting adds some.
        status = (folder / CHECKPOINT).stat() if (folder / CHECKPOINT).exists() else None
        checkpoints.add(status and (status.st_ino, status.st_mtime_ns))  # two may be written in one tick of the clock
        if len(checkpoints) > 1:
            raise _Pause

    if (folder / CONFIG).exists():
        if changed := difference(vars(settings_of(stored_config(folder))[1]), vars(settings)):
            raise InputError(f"{folder} holds another run: {changed}.")
        summary = resume_run(agent, folder, pause_when_saved).summary
    else:
        summary = start_run(agent, settings, folder, pause_when_saved).summary
    if summary is None:
        return {"status": "lost", "message": "a signal stopped it"}
    if summary["status"] == "failed":
        return {"status": "diverged", "message": summary["failure"]}
    if settings.logs:
        return {"status": "finished", "score": summary["predicted_cost"] if job.score_on else None}
    try:
        return {"status": "finished", "score": _mean_cost(settings, folder, job.score_on) if job.score_on else None}
    except DivergedError as error:
        return {"status": "diverged", "message": f"{error} while the policy was scored"}


def _mean_cost(settings: AgentSettings, folder: Path, purpose: str) -> float:
    """Of the deterministic policy, on starts and noise that no run's own evaluation uses."""
    from koopmanrl.runs.devices import numerical_state
    from koopmanrl.runs.loading import load_stored
    from koopmanrl.runs.training import simulator_for

    with numerical_state(settings), simulator_for(settings) as simulator:
        controller, system = load_stored(folder).controller(), simulator.system
        if system is None:
            # A stream each, so that an episode's start does not depend on the lengths of those before it.
            streams = (stream(0, purpose, index) for index in range(_SCORED_SERIAL_EPISODES))
            return (
                sum(float(simulator.episodes(controller, 1, rng).cost.sum()) for rng in streams)
                / _SCORED_SERIAL_EPISODES
            )
        count = _SCORED_NOISY_EPISODES if system.noise_size else _SCORED_EPISODES
        return float(simulator.episodes(controller, count, stream(0, purpose)).cost.sum()) / count
