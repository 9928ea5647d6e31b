"""Running a study's trials, and checking its winner."""

import math
from collections.abc import Callable
from pathlib import Path

from koopmanrl.core.errors import warn
from koopmanrl.runs.config import as_config
from koopmanrl_utils.sweep.job import Job, Result
from koopmanrl_utils.sweep.plan import seeded
from koopmanrl_utils.sweep.pool import Pool
from koopmanrl_utils.sweep.state import note_result
from koopmanrl_utils.tune.study import Study, Trial


def search(study: Study, folder: Path, pool: Pool, total: int, at_once: int, watch: Callable[[], None]) -> None:
    """Until `total` trials are over, or the space is used up. The study is saved before and after each round."""
    while True:
        if all(trial.costs is not None for trial in study.trials):
            for _ in range(min(at_once, total - len(study.trials))):
                if not study.propose():
                    break
        study.save(folder)
        watch()
        if not (waiting := [trial for trial in study.trials if trial.costs is None]):
            return
        for scored in score(study, waiting, folder / "trials", study.seeds, "tuning", pool):
            study.trials[scored.number] = scored


def score(study: Study, trials: list[Trial], folder: Path, seeds: list[int], starts: str, pool: Pool) -> list[Trial]:
    """The trials with their costs on `seeds`. `starts` names the random stream of the episodes that measure them."""
    jobs = {
        trial.number: [
            Job(
                str(folder / f"{trial.number:04}" / f"seed-{seed}"),
                as_config(study.agent, seeded(study.settings(trial), seed)),
                score_on=starts,
            )
            for seed in seeds
        ]
        for trial in trials
    }
    results: dict[str, Result] = {}
    for job, result in pool([job for own in jobs.values() for job in own]):
        note_result(Path(job.folder), result)
        for message in result.warnings:
            warn(message)
        results[job.folder] = result
    scored = []
    for trial in trials:
        own = [results[job.folder] for job in jobs[trial.number]]
        failure = next((result.message for result in own if result.status != "finished"), "")
        if trial.number == 0 and all(result.status in ("error", "lost") for result in own):
            # The search would only repeat this. It is not recorded, so that it is tried again once it is mended.
            raise ChildProcessError(f"the starting settings do not run, in {folder / '0000'}: {failure}")
        costs = [r.score if r.score is not None and math.isfinite(r.score) else None for r in own]
        scored.append(Trial(trial.number, trial.changes, costs, failure))
    return scored
