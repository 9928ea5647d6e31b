"""Fixed features or learnt ones: whichever predict the steps that come after their fit."""

from dataclasses import replace

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser, root_mean_square
from koopmanrl.core.storage import State
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import Dictionary
from koopmanrl.koopman_tensor.dictionaries.learnt import step_examples
from koopmanrl.learning.identification import ONE_STEP_HINTS, is_small, model_settings
from koopmanrl.learning.settings import RoundSettings
from koopmanrl.models.fitting import fit_model
from koopmanrl.models.held_out import ACCURATE, CEILING
from koopmanrl.models.learnt import learnt_tensor
from koopmanrl.models.model import Model
from koopmanrl.models.noise import Noise
from koopmanrl.networks.fitting import fit_network
from koopmanrl.networks.network import Network
from koopmanrl.trials.experience import chances
from koopmanrl.trials.hinges import Hinges

_HIDDEN = (128, 64)
_STEPS_PER_ROW, _FEWEST_STEPS = 0.2, 30  # of training, for each new row
_DECAYS = (0.03, 0.3)  # the weights decay by the model's doubt, within these: a model that fails on new data overfits
_FIRST_DOUBT = 0.3  # until there is new data to measure it on
_UNSTEADY = 0.6  # the share of strides that is left out where they cannot be weighted
_FIXED_ROWS = 6000
_BEATEN = 1.5  # fixed features whose error is so many times the learnt ones' are given up
_WILD = 1.5  # medians: a larger miss is an impact, and is not imagined as noise


class Modeller:
    """`doubt` is the median error of the latest model on the steps that came after it, relative to a step."""

    def __init__(
        self, settings: RoundSettings, dictionary: Dictionary | None, n: int, m: int, rng: np.random.Generator
    ) -> None:
        self._settings, self._dictionary = settings, dictionary
        self._network = Network(n, _HIDDEN, (1 + m) * n, rng)
        self._hinges = Hinges()
        self._may_learn = dictionary is None and settings.state_order is None
        self._may_fix = is_small(n, m) or not self._may_learn
        self._models: dict[str, Model] = {}
        self._trained_rows, self._fixed_leads = 0, False
        self._misses: Array | None = None
        self.doubt = _FIRST_DOUBT

    def fit(
        self,
        data: Transitions,
        scaled: Transitions,
        steady: Array,
        states: Standardiser,
        actions: Standardiser,
        rng: np.random.Generator,
    ) -> Model:
        """The model to imagine with, whose noise is what the last one missed. Features are learnt from `scaled`."""
        previous, self._models = self._models.get("fixed"), {}
        if self._may_fix:
            hints = replace(ONE_STEP_HINTS, dictionary=self._dictionary, states=states, actions=actions)
            settings = model_settings(self._settings, history=1, horizon=1)
            self._models["fixed"] = fixed = fit_model(steadiest(data, steady)[-_FIXED_ROWS:], settings, previous, hints)
            if not self._may_learn or (fixed.error or 0.0) < ACCURATE:
                return self._with_noise(fixed)
        new = len(data) - self._trained_rows
        examples, size = step_examples(scaled.x, scaled.u, scaled.x_next, chances(len(data), new) * steady)
        self._hinges.aim(self._network.weights.first, scaled.x, states)
        steps = max(_FEWEST_STEPS, round(_STEPS_PER_ROW * new))
        fit_network(self._network, examples, steps, float(np.clip(self.doubt, *_DECAYS)), rng, device(self._settings))
        self._trained_rows = len(data)
        self._models["learnt"] = Model(learnt_tensor(self._network, examples, size, steady, states, actions))
        return self._with_noise(self._models["fixed" if self._fixed_leads else "learnt"])

    def expect_new_ground(self) -> None:
        """Give up the fixed features, if allowed: a polynomial may be exact on the data, and wild just beyond it."""
        self._may_fix, self._fixed_leads = not self._may_learn, False

    def _with_noise(self, model: Model) -> Model:
        if self._misses is None:
            return replace(model, noise=None)
        limit = _WILD * np.median(np.abs(self._misses), axis=0)
        misses = self._misses.clip(-limit, limit)
        size = root_mean_square(misses)
        samples = np.vstack([misses, -misses]) / np.where(size > 0, size, 1)
        return replace(model, noise=Noise(size[None] ** 2, np.zeros_like(size), samples))

    def check(self, model: Model, new: Transitions, data: Transitions) -> float:
        """Try the models on new steps. Returns the RMS error of `model`, over that of the steps of all the data."""
        step = root_mean_square(data.x_next - data.x)
        step = np.where(step > 0, step, 1.0)

        def misses(each: Model) -> Array:
            return np.nan_to_num((each.step(new.x, new.u) - new.x_next) / step, nan=CEILING).clip(-CEILING, CEILING)

        errors = {name: root_mean_square(misses(each).T) for name, each in self._models.items()}
        if len(errors) == 2:
            self._fixed_leads = bool(errors["fixed"].mean() < errors["learnt"].mean())
            self._may_fix = bool(errors["fixed"].mean() < _BEATEN * errors["learnt"].mean())
        own = misses(model)
        self._misses, self.doubt = own * step, float(np.median(root_mean_square(own.T)))
        return float(root_mean_square(own.ravel()))

    def state(self) -> State:
        fixed = self._models.get("fixed")
        plain = ("_may_fix", "_trained_rows", "_fixed_leads", "_misses", "doubt")
        parts = {"network": self._network.state(), "hinges": self._hinges.state(), "fixed": fixed and fixed.to_state()}
        return parts | {"plain": {name: vars(self)[name] for name in plain}}

    def restore(self, state: State) -> None:
        self._network.restore(state["network"])
        self._models = {"fixed": Model.from_state(state["fixed"])} if state["fixed"] else {}
        self._hinges.restore(state["hinges"])
        vars(self).update(state["plain"])


def steadiest(data: Transitions, steady: Array) -> Transitions:
    return data[steady >= np.quantile(steady, _UNSTEADY)]


def device(settings: RoundSettings) -> str:
    return "cuda" if settings.cuda else "cpu"
