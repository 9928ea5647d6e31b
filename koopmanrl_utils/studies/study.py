"""What the studies of tensors share: flags, the tuned settings, the output folder and its tables."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.choices import DRIVERS, REGRESSORS
from koopmanrl.core.errors import InputError, unknown
from koopmanrl.core.fields import fields_of, setting
from koopmanrl.core.files import make_folder, write_json, write_text
from koopmanrl.core.settings import AgentSettings
from koopmanrl.core.storage import FORMAT_VERSION
from koopmanrl.environments import BENCHMARKS
from koopmanrl.environments.making import full_id
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.cli import Parser
from koopmanrl.runs.config import preset_values
from koopmanrl.runs.folder import new_folder, require_free

Row = dict[str, Any]
SETTINGS = "settings.json"
PERCENTS = (1, 2, 5, 10, 20, 50, 100)  # of the paths, where a study varies the amount of data


@dataclass(frozen=True)
class StudySettings:
    output_dir: str | None = setting(None, "a new or empty folder (auto: a new one under runs/STUDY)")
    environments: tuple[str, ...] = setting(tuple(BENCHMARKS), "benchmarks, named as Lorenz or Lorenz-v0")
    num_workers: int = setting(1, "processes to share the work; the results do not depend on it", least=1, most=256)
    lstsq_driver: str = setting("gelsd", "LAPACK's least-squares driver", choices=DRIVERS)


@dataclass(frozen=True)
class OneRegressorSettings(StudySettings):
    regressor: str = setting("ols", "how the tensors are fitted", choices=REGRESSORS)
    regressor_setting: float | None = setting(None, "its penalty, threshold or rank (auto: by held-out error)", above=0)


def read_flags(command: str, description: str | None, settings_class: type, argv: Sequence[str]) -> dict[str, Any]:
    """The flags that were given, with the environments as full ids in the order of the benchmarks."""
    parser = Parser(command, description)
    parser.add_settings(settings_class)
    given = parser.read(argv)
    if "environments" in given:
        names = [full_id(name.strip()) for word in given["environments"] for name in word.split(",") if name.strip()]
        for name in names or [""]:
            if name not in BENCHMARKS:
                raise InputError(unknown("benchmark", name, BENCHMARKS))
        given["environments"] = [name for name in BENCHMARKS if name in names]
    if fields_of(StudySettings)["output_dir"].check(given.get("output_dir")) is not None:
        require_free(given["output_dir"])
    return given


def tuned(env_id: str, settings: StudySettings) -> TensorSettings:
    """SKVI's published orders and amount of data for a benchmark, with the study's regressor and driver."""
    values = preset_values(find_algorithm("skvi"), "paper", env_id) | asdict(settings)
    return TensorSettings(**{name: value for name, value in values.items() if name in fields_of(TensorSettings)})


def paths_at(percent: int, paths: int) -> int:
    return max(2, round(paths * percent / 100))


def short_name(env_id: str) -> str:
    return env_id.removesuffix("-v0")


def output_folder(settings: StudySettings, study: str, seed: int) -> Path:
    if settings.output_dir is not None:
        return make_folder(settings.output_dir)
    return new_folder("study", AgentSettings(seed=seed, exp_name=study), "tensors")


def write_settings(folder: Path, settings: StudySettings, **protocol: Any) -> None:
    """All that decides the results, and nothing else."""
    values = {name: value for name, value in asdict(settings).items() if name not in ("output_dir", "num_workers")}
    write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION, **values, **protocol})


def tuned_protocol(settings: StudySettings) -> dict[str, Row]:
    names = ("num_paths", "num_steps_per_path", "state_order", "action_order")
    return {env: {name: getattr(tuned(env, settings), name) for name in names} for env in settings.environments}


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """A CSV table of `columns`, or of all. None is an empty cell."""
    text, columns = io.StringIO(), columns or list(rows[0])
    cells = ([f"{row[name]:.8g}" if isinstance(row[name], float) else row[name] for name in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *cells])
    write_text(path, text.getvalue())


def grouped(rows: Iterable[Row], *keys: str) -> dict[tuple[Any, ...], list[Row]]:
    """The rows that agree on `keys`, in order of first appearance."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in keys), []).append(row)
    return groups


def quartiles(values: Iterable[float | None]) -> Row:
    """The median and the quartiles. What failed or diverged counts as infinite, and is never left out."""
    ordered = sorted(value if value is not None and np.isfinite(value) else np.inf for value in values)
    result = {}
    for name, share in (("median", 0.5), ("lower_quartile", 0.25), ("upper_quartile", 0.75)):
        index, rest = divmod(share * (len(ordered) - 1), 1)
        below = ordered[int(index)]
        result[name] = float((1 - rest) * below + rest * ordered[int(index) + 1] if rest else below)
    return result
