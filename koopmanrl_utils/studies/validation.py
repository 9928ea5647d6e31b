"""The prediction validation of one benchmark at one seed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.environments.making import make_env
from koopmanrl.koopman_tensor import KoopmanTensor, measures
from koopmanrl.training.identification import identification_data, new_tensor, published_dictionaries
from koopmanrl_utils.studies.study import PERCENTS, Row, paths_at

# table: the columns that name a row, besides the seed
TABLES = {
    "one_step": ("benchmark", "degree", "series"),
    "horizon": ("benchmark", "horizon", "series"),
    "data": ("benchmark", "transitions", "series"),
}
_Entry = tuple[Any, str, float]  # the degree, horizon or transitions; the series; the error


def validate(env_id: str, settings: TensorSettings, seed: int, horizon: int) -> dict[str, list[Row]]:
    simulator = Simulator(make_env(env_id, seed))
    data, paths = identification_data(settings, simulator, seed), round(0.8 * settings.num_paths)
    held_out = data[data.path >= paths]
    amounts: list[_Entry] = []
    for count in sorted({paths_at(percent, paths) for percent in PERCENTS}):
        training = data[data.path < count]
        tensor = _fitted(settings, simulator, training)
        seen, unseen = (measures.one_step_errors(tensor, part, simulator.system) for part in (training, held_out))
        errors = {
            "training": seen["features"],
            "held out": unseen["features"],
            "no change": unseen["features_no_change"],
        }
        amounts += [(len(training), series, error) for series, error in errors.items()]

    # The last tensor is that of all the training paths.
    degrees: list[_Entry] = [("all", "tensor", errors["held out"]), ("all", "no change", errors["no change"])]
    for degree, (error, no_change) in enumerate(measures.errors_by_degree(tensor, held_out, simulator.system), 1):
        degrees += [(degree, "tensor", error), (degree, "no change", no_change)]
    horizons = _forecasts(tensor, simulator, held_out.x[held_out.first], horizon, stream(seed, "horizon"))
    return {
        name: [dict(zip((*keys, "error", "seed"), (env_id, *entry, seed), strict=True)) for entry in entries]
        for (name, keys), entries in zip(TABLES.items(), (degrees, horizons, amounts), strict=True)
    }


def _fitted(settings: TensorSettings, simulator: Simulator, data: Transitions) -> KoopmanTensor:
    """Where the regressor finds no solution, a tensor whose every error is infinite."""
    phi, psi = published_dictionaries(settings, simulator)
    try:
        return new_tensor(settings, phi, psi).fit(data.x, data.u, data.x_next)
    except InputError:
        failed = KoopmanTensor(phi, psi).fit(data.x, data.u, data.x_next)
        failed.K[:] = np.nan
        return failed


def _forecasts(
    tensor: KoopmanTensor, simulator: Simulator, starts: Array, horizon: int, rng: np.random.Generator
) -> Iterator[_Entry]:
    """From the held-out paths' starts, under new random actions: the paths themselves are shorter than the horizon."""
    assert simulator.system is not None
    actions = rng.uniform(simulator.low, simulator.high, (horizon, len(starts), simulator.action_size))
    target = measures.expected_paths(simulator.system, starts, actions, rng)
    for series, forecast in (
        ("lifted", measures.rolled_out(tensor, starts, actions, relift=False)),
        ("re-lifted", measures.rolled_out(tensor, starts, actions, relift=True)),
        ("no change", starts),
    ):
        for step, error in enumerate(measures.horizon_errors(forecast, target), 1):
            yield step, series, error
