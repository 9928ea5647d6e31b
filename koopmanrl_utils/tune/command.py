"""Search an agent's settings with Optuna, and write the best as a file for --config_file.

Any flag of the algorithm, such as --total_timesteps 5000, fixes that setting. The same command again goes on with
the study, and a larger --num_trials extends it.
"""

import dataclasses
import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

from koopmanrl.agents.settings import LOG_FIELDS, TensorSettings
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import fields_of, setting
from koopmanrl.core.files import make_folder
from koopmanrl.registry import AGENTS
from koopmanrl.runs.cli import Parser, command_line, settings_from, spelled
from koopmanrl.runs.config import as_config
from koopmanrl.runs.display import progress, table
from koopmanrl.runs.folder import held, require_free
from koopmanrl_utils.report.data_files import as_csv
from koopmanrl_utils.report.publishing import publish
from koopmanrl_utils.sweep import flags
from koopmanrl_utils.sweep.campaign import read_seeds, requests_of
from koopmanrl_utils.sweep.plan import difference, unseeded
from koopmanrl_utils.sweep.pool import PoolSettings, open_pool, require_extra
from koopmanrl_utils.tune.search import score, search
from koopmanrl_utils.tune.space import described, read_space, usual_space
from koopmanrl_utils.tune.study import STUDY, Study, Trial, load_study

BEST = "best.json"


@dataclass(frozen=True)
class _Search(PoolSettings):
    num_trials: int = setting(30, "trials in all, of which the first is the starting point", least=1, most=10**5)
    trials_at_once: int = setting(1, "trials proposed together, for more workers than seeds", least=1, most=1000)
    sampler_seed: int = setting(0, "fixes Optuna's proposals", least=0, most=2**32 - 1)
    seeds: tuple[str, ...] = setting(("1-3",), "every trial is trained on each of these")
    check_seeds: tuple[str, ...] = setting(("101-105",), "fresh seeds, on which the winner is checked")


def main(argv: list[str]) -> int:
    asked, own_space, options, folder = _read_flags(argv)
    check_seeds = read_seeds(list(options.check_seeds), "check_seeds")
    if shared := sorted({*check_seeds} & {*asked.seeds}):
        raise InputError(f"check_seeds must be fresh, but {spelled(shared)} would be searched on as well.")
    require_extra("optuna", "tune", "koopmanrl tune")
    study = _opened(folder, asked, own_space)
    flags.require_runnable([(study.agent, study.start)], here=options.scheduler is None)
    with open_pool(options, study.start.threads) as pool, held(make_folder(folder)):
        study = _opened(folder, asked, own_space)  # another process may have come and gone meanwhile
        start = f"{study.agent.name.upper()} on {study.start.place}, preset {study.start.preset}"
        print(f"{start}, seeds {spelled(study.seeds)}\nSearching {described(study.space)}")
        if study.start.logs:
            print("Each cost is a prediction of the model fitted to the logs.")
        with progress("Trials") as update:

            def watch() -> None:
                over, best = sum(trial.costs is not None for trial in study.trials), study.best().score
                remark = f"done, best mean cost {best:.6g}" if over else "done"
                update(over, max(options.num_trials, len(study.trials)), remark)

            search(study, folder, pool, options.num_trials, options.trials_at_once, watch)
        if len(study.trials) < options.num_trials:
            print(f"The space is used up after {len(study.trials)} trials.")
        files = {"trials.csv": _trials_csv(study, study.trials, study.seeds)}
        if math.isinf((best := study.best()).score):
            publish(folder, "tune", files)
            print(f"error: every trial failed. The reasons are in {folder / 'trials.csv'}.", file=sys.stderr)
            return 1
        print(f"Checking trial {best.number} on fresh seeds and starts.")
        rivals = [best, study.trials[0]] if best.number else [best]
        checked = score(study, rivals, folder / "check", check_seeds, "checking", pool)
        files |= {"check.csv": _trials_csv(study, checked, check_seeds), BEST: _config(study, best)}
        publish(folder, "tune", files)
    return _close(study, checked, folder)


def _read_flags(argv: list[str]) -> tuple[Study, bool, _Search, Path]:
    """The study that the flags describe, and whether they give its space."""
    parser = Parser("tune", __doc__)
    parser.usage = "%(prog)s ALGORITHM [flags]"
    parser.add_argument("name", nargs="?", metavar="ALGORITHM", help="skvi or sakc; with --space, a baseline too")
    parser.add_argument("--algorithm", metavar="NAME", help="the same, as a flag")
    parser.add_argument("--env_id", metavar="ID", help="a benchmark, any Gymnasium id, or module:Id-v0")
    text = "LOW:HIGH, LOW:HIGH:log or A,B,C for each setting, or one JSON file of them [one that suits the preset]"
    parser.add_argument("--space", nargs="+", action="extend", metavar="NAME=RANGE", help=text)
    parser.add_argument("--config_file", metavar="FILE", help="JSON settings to start from")
    names = flags.add_agent_flags(parser, AGENTS)
    parser.add_argument("--output_dir", metavar="DIR", help="a new or empty folder, or that of the study to go on with")
    parser.add_settings(_Search)
    given = parser.read(argv)
    if len(algorithms := list(flags.taken(given, ("name", "algorithm")).values())) != 1:
        parser.error("name one algorithm, as in `tune skvi`")
    options = settings_from(_Search, flags.taken(given, fields_of(_Search)))
    fixed, seeds = flags.taken(given, names), read_seeds(list(options.seeds))
    group = {"algorithms": algorithms, "seeds": seeds, "settings": fixed, **flags.taken(given, ["config_file"])}
    request, *others = requests_of(group | ({} if given["env_id"] is None else {"environments": given["env_id"]}))
    if others:
        parser.error("a study is of one algorithm on one environment")
    agent, start = request.agent, unseeded(request.agent, request.env_id, request.given)
    if start.offline:
        raise InputError(
            "a policy from logged rewards has no predicted cost to search by. Use sweep, and then evaluate."
        )
    space = read_space(agent, given["space"]) if given["space"] else usual_space(agent, start.preset, fixed)
    for name in space:
        if name in fixed:
            raise InputError(f"{name} is fixed by --{name}, so it cannot be searched as well.")
        if start.logs and name in (*LOG_FIELDS, *fields_of(TensorSettings), "steady_action"):
            raise InputError(
                f"{name} changes the model or the cost that runs on logs are judged by, so a search would only find "
                "the most flattering one. `koopmanrl sweep` can vary it."
            )
    # Resolving a far corner of the space warns of any setting that would have no effect.
    corner = {name: ends[-1] if isinstance(ends, list) else ends["high"] for name, ends in space.items()}
    unseeded(agent, request.env_id, request.given | corner)
    study = Study(agent, request.given, start, space, seeds, options.sampler_seed)
    return study, bool(given["space"]), options, flags.output_folder(given["output_dir"])


def _opened(folder: Path, asked: Study, own_space: bool) -> Study:
    """A stored study keeps its starting point and its space, whatever a later release would choose."""
    if not (folder / STUDY).exists():
        require_free(folder)
        return asked
    study = load_study(folder)
    study.require_same(asked if own_space else dataclasses.replace(asked, space=study.space), folder)
    if changed := difference(vars(study.start), vars(asked.start)):
        warn(f"{study.agent.name}'s preset has changed ({changed}). The study goes on as it began.")
    return study


def _trials_csv(study: Study, trials: list[Trial], seeds: list[int]) -> bytes:
    header = ["trial", "mean_cost", *study.space, *(f"cost_seed_{seed}" for seed in seeds), "failure"]
    rows = []
    for trial in trials:
        values = (getattr(study.settings(trial), name) for name in study.space)
        cells = (value if type(value) in (int, float) else spelled(value) for value in values)
        rows.append([trial.number, trial.score, *cells, *(trial.costs or []), trial.failure])
    return as_csv(header, rows).encode(errors="replace")


def _config(study: Study, best: Trial) -> bytes:
    """Every setting but the seed, so that the file keeps its meaning when a preset changes."""
    config = {name: value for name, value in as_config(study.agent, study.settings(best)).items() if name != "seed"}
    return (json.dumps(config, indent=2) + "\n").encode()


def _close(study: Study, checked: list[Trial], folder: Path) -> int:
    winner, start = checked[0], checked[-1]
    rows = [[name, *(spelled(getattr(study.settings(t), name)) for t in (start, winner))] for name in study.space]
    rows.append(["mean cost in the search", *(f"{study.trials[t.number].score:.6g}" for t in (start, winner))])
    rows.append(["mean cost on fresh seeds", *(f"{trial.score:.6g}" for trial in (start, winner))])
    print(f"\n{table(('', 'start', f'best (trial {winner.number})'), rows)}\n")
    if failed := sum(math.isinf(trial.score) for trial in study.trials):
        print(f"{failed} of {len(study.trials)} trials failed; {folder / 'trials.csv'} says why.")
    if winner.number == 0:
        print("No trial beat the starting settings.")
    else:
        pairs = list(zip(winner.costs or [], start.costs or [], strict=True))
        wins = sum(ours is not None and (theirs is None or ours < theirs) for ours, theirs in pairs)
        print(f"It beat the starting settings on {wins} of {len(pairs)} fresh seeds.")
        if winner.score >= start.score:
            warn(
                "the winner's lead did not hold on fresh seeds. Prefer the starting settings, or search on more seeds."
            )
    print(f"\nNext:\n  {command_line(study.agent.name, '--config_file', folder / BEST)}")
    if math.isinf(winner.score):
        print(f"error: the winner failed on a fresh seed: {winner.failure}", file=sys.stderr)
    return int(math.isinf(winner.score))
