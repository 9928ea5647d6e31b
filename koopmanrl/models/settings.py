"""The choices behind a model. Whatever is left open is chosen by held-out error."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from koopmanrl.core.arrays import Standardiser
from koopmanrl.core.choices import DRIVERS, REGRESSORS
from koopmanrl.core.fields import setting

if TYPE_CHECKING:
    from koopmanrl.koopman_tensor import Dictionary
    from koopmanrl.models.base import DynamicsModel

LINEAR = "allow only a model that is linear in the states and the actions"
LATENT_STATES = "states of a learnt model, or 0 for fixed features alone (auto: if those err and nothing else is set)"
_OF_STRUCTURE = ("history", "state_order", "action_order", "extra_features", "regressor", "regressor_setting", "refine")
DEAD_TIME = "steps before each action begins to act (auto: found, unless a history is given)"


@dataclass(frozen=True)
class ModelSettings:
    history: int | None = setting(None, "consecutive states that a forecast starts from", least=1, most=200)
    dead_time: tuple[int, ...] | None = setting(None, DEAD_TIME, least=0, most=1000)
    state_order: int | None = setting(None, "degree of the state monomials", least=1, most=20)
    action_order: int | None = setting(None, "degree of the action monomials", least=1, most=20)
    extra_features: str | None = setting(
        None, "features beside the state monomials", choices=("nothing", "sines", "waves", "gaussians")
    )
    latent_states: int | None = setting(None, LATENT_STATES, least=0, most=64)
    linear: bool = setting(False, LINEAR)
    regressor: str | None = setting(None, "how the model is fitted (auto: ols or ridge)", choices=REGRESSORS)
    regressor_setting: float | None = setting(None, "its penalty, threshold or rank", above=0)
    lstsq_driver: str = setting("gelsd", "LAPACK's least-squares driver", choices=DRIVERS)
    refine: bool | None = setting(
        None, "adjust the coefficients to the multi-step error (auto: if that helps and no regressor is named)"
    )
    horizon: int = setting(50, "steps over which forecasts are scored; fewer if episodes are short", least=1, most=1000)
    tolerance: float = setting(1.03, "take a shorter history unless its error is this many times the least", least=1)


@dataclass(frozen=True)
class Hints:
    """What a controller adds to the settings."""

    dictionary: "Dictionary | None" = None  # the user's, for the state
    states: Standardiser | None = None  # units, in place of the data's mean and spread
    actions: Standardiser | None = None
    enough: float = 0.0  # an error below this share of a step counts as none
    longest_history: int | None = None
    most_variables: float = math.inf  # measured and latent states together
    one_dead_time: bool = False  # for all actions
    replicates: int = 0  # of a latent model, by the bootstrap
    prune_terms: bool = False  # under noise, keep only the terms that stand out
    reduced: bool = False  # a linear model of the principal components, near the centre of `states`
    model: "DynamicsModel | None" = None  # the user's, in place of any tensor


def is_automatic(settings: ModelSettings, hints: Hints) -> bool:
    """Whether the user has left the structure open, so that a model of another kind may be taken."""
    return hints.dictionary is None and all(getattr(settings, name) is None for name in _OF_STRUCTURE)


def may_be_latent(settings: ModelSettings, hints: Hints) -> bool:
    if settings.latent_states is None:
        return is_automatic(settings, hints) and not settings.linear
    return settings.latent_states > 0
