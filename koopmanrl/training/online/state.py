"""What the networks take for the state: the observation, its principal components, or the last few observations."""

from koopmanrl.agents.settings import RoundSettings
from koopmanrl.core.errors import InputError
from koopmanrl.data.actions import Coding
from koopmanrl.data.transitions import Transitions
from koopmanrl.models.hidden_state import needed_history
from koopmanrl.models.model import Model
from koopmanrl.models.pca import PrincipalComponents
from koopmanrl.training.identification import is_small
from koopmanrl.training.user_code import UserCode

MOST_STATES = 512
MOST_ACTIONS = 32  # or options of discrete ones
_LOST_VARIANCE = 1e-4  # by the principal components of many states
_MOST_COMPONENTS = 48


def chosen_state(
    data: Transitions, coding: Coding, settings: RoundSettings, code: UserCode
) -> tuple[int, PrincipalComponents]:
    """The history, and the coordinates in which its delay state is read."""
    n = data.x.shape[1]
    m = data.u.shape[1]
    history = settings.history
    if code.state_dictionary is not None or code.model is not None:  # they are written for certain variables
        return history or (code.model.history if isinstance(code.model, Model) else 1), PrincipalComponents()
    if not is_small(n, m) and (history or 1) == 1:
        components = PrincipalComponents.leading(data, _LOST_VARIANCE, _MOST_COMPONENTS)
        if not n / 2 < components.describe()["directions"] or n / 2 > _MOST_COMPONENTS:
            return 1, components  # or else they would save little, and mix states that mean different things
    history = history or needed_history(data, coding)
    if history * (n + m) - m > MOST_STATES:
        raise InputError(f"history is too long: the limit here is {(MOST_STATES + m) // (n + m)}.")
    return history, PrincipalComponents.differences(n, m, history)
