"""Many runs, each in an ordinary run folder. The same command again skips what is finished and resumes what is not.

Any flag of an algorithm, such as --total_timesteps 5000, fixes that setting for the algorithms that have it.
"""

import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import make_folder
from koopmanrl.registry import AGENTS
from koopmanrl.runs.cli import Parser, command_line, settings_from
from koopmanrl.runs.config import as_config
from koopmanrl.runs.display import duration, progress, table
from koopmanrl.runs.folder import CONFIG, held, require_free, stored_config
from koopmanrl_utils.sweep import flags
from koopmanrl_utils.sweep.campaign import Request, read_campaign, requests_of, shipped
from koopmanrl_utils.sweep.job import Job
from koopmanrl_utils.sweep.plan import PLAN, Cell, difference, merge, seeded, settings_of, write_plan
from koopmanrl_utils.sweep.pool import Pool, PoolSettings, open_pool
from koopmanrl_utils.sweep.state import error_file, note_result, state_of

_OVER = ("finished", "diverged")


def main(argv: list[str]) -> int:
    requests, given = _read_flags(argv)
    dry_run, output_dir = given.pop("dry_run"), given.pop("output_dir")
    where = settings_from(PoolSettings, given)
    # No folder can lie below this file, so without --output_dir every run is still to do.
    folder = Path(__file__) if dry_run and output_dir is None else flags.output_folder(output_dir)
    if output_dir is not None and not (folder / PLAN).exists():
        require_free(folder)
    asked, _ = merge(folder, requests)
    jobs = _jobs(folder, asked)
    flags.require_runnable(((cell.agent, cell.settings) for cell in asked), here=where.scheduler is None)
    if dry_run:
        return _list(folder, jobs)
    with open_pool(where, max(cell.settings.threads for cell in asked)) as pool, held(make_folder(folder)):
        asked, everything = merge(folder, requests)  # another sweep may have come and gone meanwhile
        write_plan(folder, everything)
        return _run(folder, _jobs(folder, asked), pool)


def _read_flags(argv: list[str]) -> tuple[list[Request], dict[str, Any]]:
    parser = Parser("sweep", __doc__)
    parser.usage = "%(prog)s [CAMPAIGN] [flags]"
    parser.add_argument(
        "campaign", nargs="?", metavar="CAMPAIGN", help=f"a JSON file, or one of: {', '.join(shipped())}"
    )
    for name, metavar, text in (
        ("algorithms", "NAME", f"any of {', '.join(AGENTS)}; with a campaign, those of its own to run"),
        ("environments", "ID", "as for --env_id; with a campaign, those of its own to run [LinearSystem-v0]"),
        ("seeds", "N", "numbers, or ranges such as 1-5 [1]"),
        ("grid", "NAME=A,B", "run every combination of these values"),
        ("vary", "NAME=A,B", "also run each of these values, one setting at a time"),
    ):
        parser.add_argument(f"--{name}", nargs="+", action="extend", metavar=metavar, help=text)
    parser.add_argument("--config_file", metavar="FILE", help="JSON settings for every run, such as tune writes")
    names = flags.add_agent_flags(parser, AGENTS)
    parser.add_argument("--output_dir", metavar="DIR", help="a new or empty folder, or that of the sweep to go on with")
    parser.add_argument("--dry_run", action="store_true", help="list the runs and how far each has got, and stop")
    parser.add_settings(PoolSettings)
    given = parser.read(argv)
    group = flags.taken(given, ("algorithms", "environments", "seeds", "config_file"))
    group["settings"] = flags.taken(given, names)
    for kind in ("grid", "vary"):
        texts = flags.assignments(given.pop(kind) or [], kind, "num_actions=71,81,91")
        group[kind] = {name: flags.listed(text) for name, text in texts.items()}
    if (campaign := given.pop("campaign")) is not None:
        return read_campaign(campaign, group), given
    if "algorithms" not in group:
        parser.error("give --algorithms, or a campaign")
    return requests_of(group), given


def _jobs(folder: Path, cells: list[Cell]) -> list[Job]:
    """Each run once. All first seeds come first, so that a sweep that is cut short has something of everything."""
    runs = sorted(
        ((rank, cell, seed) for cell in cells for rank, seed in enumerate(cell.seeds)), key=lambda run: run[0]
    )
    jobs = {}
    for _, cell, seed in runs:
        place, settings = folder / cell.run_folder(seed), seeded(cell.settings, seed)
        if (place / CONFIG).exists():
            try:
                stored = settings_of(stored_config(place))[1]
            except InputError:
                stored = settings  # that one run will fail, and say why
            if changed := difference(vars(stored), vars(settings)):
                raise InputError(f"{place} holds a run with other settings: {changed}. Move it out of the sweep.")
        jobs[place] = Job(str(place), as_config(cell.agent, settings))
    return list(jobs.values())


def _list(folder: Path, jobs: list[Job]) -> int:
    words = {"missing": "to start", "unfinished": "to resume", "failed": "to try again"}
    states = [words.get(state, state) for state, _ in (state_of(Path(job.folder)) for job in jobs)]
    names = (Path(job.folder).relative_to(folder) for job in jobs)
    print(table(("run", "state"), zip(names, states, strict=True)))
    print(f"\n{_runs(len(jobs))}: {', '.join(f'{count:,} {state}' for state, count in Counter(states).items())}.")
    return 0


def _run(folder: Path, jobs: list[Job], pool: Pool) -> int:
    started = time.monotonic()
    states = {job.folder: state_of(Path(job.folder)) for job in jobs}
    waiting = [job for job in jobs if states[job.folder][0] not in _OVER]
    failures = {place: f"diverged: {reason}" for place, (state, reason) in states.items() if state == "diverged"}
    done = len(jobs) - len(waiting)
    print(f"{_runs(len(jobs))} in {folder}: {done:,} done before, {len(waiting):,} to go.")
    try:
        with progress("Runs") as update:
            update(done, len(jobs), f"done, {len(failures)} failed")
            for job, result in pool(waiting):
                note_result(Path(job.folder), result)
                for message in result.warnings:
                    warn(message)
                if result.status != "finished":
                    failures[job.folder] = ("diverged: " if result.status == "diverged" else "") + result.message
                update(done := done + 1, len(jobs), f"done, {len(failures)} failed")
    except KeyboardInterrupt:
        print(f"Stopped after {done:,} of {_runs(len(jobs))}. The same command goes on from here.")
        return 130
    print(
        f"{done - len(failures):,} finished and {len(failures):,} failed, after {duration(time.monotonic() - started)}."
    )
    print(f"\nNext:\n  {command_line('report', folder)}")
    if failures:
        rows = [(place, failures[place]) for place in states if place in failures]
        print(f"\nerror: {_runs(len(failures))} failed.\n{table(('run', 'reason'), rows)}", file=sys.stderr)
        if notes := [note for place in failures if (note := error_file(Path(place))).exists()]:
            print(f"The same command tries again those that did not diverge. Details: {notes[0]}", file=sys.stderr)
    return 1 if failures else 0


def _runs(count: int) -> str:
    return f"{count:,} run{'' if count == 1 else 's'}"
