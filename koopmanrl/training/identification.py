"""What an agent's settings say of its model. The published agents fit fixed monomials on uniformly random paths."""

from dataclasses import replace
from typing import Any

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries.monomials import with_linear_part
from koopmanrl.koopman_tensor.tensor import check_regressor, check_size
from koopmanrl.models.settings import Hints, ModelSettings
from koopmanrl.training.user_code import UserCode

ONE_STEP_HINTS = Hints(enough=1e-3)  # a finer model would only slow the rollouts
_MOST_VARIABLES = 26
_MAX_NUMBERS = 400_000_000  # 3.2 GB of float64


def is_small(n: int, m: int) -> bool:
    """Whether a full quadratic of so many states and actions is within reach of the first round."""
    return n + m <= _MOST_VARIABLES


def names_the_model(settings: TensorSettings, code: UserCode) -> bool:
    """Whether the user has given a model, or said what its features or its penalty are."""
    given = (code.model, code.state_dictionary, settings.state_order, settings.action_order, settings.regressor_setting)
    return any(each is not None for each in given)


def has_fixed_features(settings: TensorSettings, code: UserCode) -> bool:
    """Whether online learning must do without its learnt dictionary."""
    return names_the_model(settings, code) or settings.regressor != "ridge"


def model_settings(settings: TensorSettings, **others: Any) -> ModelSettings:
    shared = ("state_order", "action_order", "regressor", "regressor_setting", "lstsq_driver")
    return ModelSettings(**{name: getattr(settings, name) for name in shared}, **others)


def log_model_settings(settings: Any, dictionary: Dictionary | None) -> ModelSettings:
    """Those with which `koopmanrl fit` would give the model of a controller from logs."""
    # A user's dictionary is written for some number of variables, so no other history is tried with it.
    history = settings.history if dictionary is None else settings.history or 1
    chosen = model_settings(
        settings, history=history, dead_time=settings.dead_time, latent_states=settings.latent_states
    )
    is_preset = (chosen.regressor, chosen.regressor_setting) == ("ridge", None)
    return replace(chosen, regressor=None) if is_preset else chosen


def new_tensor(settings: TensorSettings, phi: Dictionary, psi: Dictionary, dt: float | None = None) -> KoopmanTensor:
    options = {"regressor_setting": settings.regressor_setting, "lstsq_driver": settings.lstsq_driver}
    return KoopmanTensor(phi, psi, settings.regressor, generator_dt=dt, **options)  # type: ignore[arg-type]


def check_identification(
    settings: TensorSettings, n: int, m: int, transitions: int, dictionary: Dictionary | None = None
) -> None:
    """Refuse settings that cannot work, before any data is collected. An order left open is at least 1."""
    check_regressor(settings.regressor, settings.regressor_setting)
    phi = with_linear_part(dictionary or Monomials(settings.state_order or 1))
    check_size(phi.size(n), Monomials(settings.action_order or 1).size(m), transitions)
    if transitions > (limit := _MAX_NUMBERS // (2 * n + m + 1)):
        raise InputError(
            f"{transitions:,} transitions would not fit in memory: the limit for this system is {limit:,}. "
            "Lower num_paths or num_steps_per_path."
        )


def published_dictionaries(settings: TensorSettings, simulator: Simulator) -> tuple[Monomials, Monomials]:
    if settings.state_order is None or settings.action_order is None:
        raise InputError("the published algorithm does not choose its orders: give state_order and action_order.")
    transitions = settings.num_paths * settings.num_steps_per_path
    check_identification(settings, simulator.state_size, simulator.action_size, transitions)
    return Monomials(settings.state_order), Monomials(settings.action_order)


def agent_dictionaries(
    settings: TensorSettings, simulator: Simulator, own: Dictionary | None
) -> tuple[Dictionary, Dictionary]:
    """The published ones, but with the user's `own` for the state."""
    if own is None:
        return published_dictionaries(settings, simulator)
    return with_linear_part(own), published_dictionaries(replace(settings, state_order=1), simulator)[1]


def identification_data(settings: TensorSettings, simulator: Simulator, seed: int) -> Transitions:
    return simulator.random_paths(settings.num_paths, settings.num_steps_per_path, stream(seed, "identification"))


def identify(
    settings: TensorSettings, simulator: Simulator, seed: int, dictionary: Dictionary | None = None
) -> tuple[KoopmanTensor, Transitions]:
    tensor = new_tensor(settings, *agent_dictionaries(settings, simulator, dictionary))
    data = identification_data(settings, simulator, seed)
    return tensor.fit(data.x, data.u, data.x_next), data
