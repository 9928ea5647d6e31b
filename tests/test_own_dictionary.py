"""`train(..., state_dictionary=)`."""

import warnings

import gymnasium as gym
import numpy as np
import pytest
from quick import QUICK
from sklearn.linear_model import LinearRegression

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.koopman_tensor import Dictionary, Gaussians, KoopmanTensor, Monomials


class Kinks(Dictionary):
    def size(self, n):
        return n

    def __call__(self, x):
        return np.abs(x)


class Kinked(gym.Env):
    """No built-in dictionary holds its law, and a linear one gets the sign of the feedback wrong for x < 0."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,), float), gym.spaces.Box(-3, 3, (1,), float)
    steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2, 1)
        return self.x, {}

    def step(self, u):
        self.steps += 1
        cost, self.x = (self.x**2 + u**2).item(), 0.9 * np.abs(self.x) + u
        return self.x, -cost, False, False, {}


def kinked():
    return gym.wrappers.TimeLimit(Kinked(), 20)


@pytest.mark.parametrize("agent", ["skvi default", "sakc default", "skvi paper", "sakc paper"])
def test_a_subclass_gives_the_tensor_its_features(agent):
    with pytest.warns(KoopmanWarning, match="the dictionary Kinks cannot be saved"):
        result = koopmanrl.train(agent.split()[0], kinked(), state_dictionary=Monomials(2) + Kinks(), **QUICK[agent])
    np.testing.assert_allclose(result.tensor.predict([[-1.0], [0.1]], [[0.5], [0.0]]), [[1.4], [0.09]], atol=1e-6)


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
def test_a_subclass_alone_leads_to_the_optimal_policy(agent, tmp_path):
    with pytest.warns(KoopmanWarning, match="cannot be saved"):
        koopmanrl.train(agent, kinked(), state_dictionary=Kinks()).policy.save(tmp_path / "policy")
    p = np.roots([1, -0.81, -1]).max()  # the cost is even in x, so the Riccati equation of x′ = 0.9x + u holds
    optimal = -0.9 * p / (1 + p)
    assert koopmanrl.load(tmp_path / "policy").act([[-1.0], [1.0]])[:, 0] == pytest.approx([optimal] * 2, abs=0.08)


def test_it_is_said_before_the_first_step_that_a_dictionary_cannot_be_saved():
    env = kinked()
    with warnings.catch_warnings(action="error"), pytest.raises(KoopmanWarning, match="cannot be saved"):
        koopmanrl.train("skvi", env, state_dictionary=Kinks())
    assert env.unwrapped.steps == 0


@pytest.mark.parametrize("agent", ["skvi default", "skvi paper"])
def test_built_in_dictionaries_are_fitted_and_saved(agent, tmp_path):
    with warnings.catch_warnings(action="error", category=KoopmanWarning):
        result = koopmanrl.train("skvi", kinked(), state_dictionary=Monomials(2) + Gaussians(5), **QUICK[agent])
    result.tensor.save(tmp_path / "tensor")
    assert repr(KoopmanTensor.load(tmp_path / "tensor").state_dictionary) == "Monomials(2) + Gaussians(5)"


def test_the_summary_has_the_error_of_the_tensor_that_is_delivered():
    env = gym.make("LinearSystem-v0")
    x, u = np.split(np.random.default_rng(0).uniform(-10, 10, (100, 4)), [3], axis=1)
    for method, poor in (({"regressor_setting": 1}, True), ({"regressor": LinearRegression()}, False)):
        result = koopmanrl.train("skvi", env, **method, **QUICK["skvi default"])
        assert (np.abs(result.tensor.predict(x, u) - env.unwrapped.dynamics(x, u)).max() > 1) == poor
        assert (result.summary["model"]["relative_error"] > 0.2) == poor


class Roots(Kinks):
    def __call__(self, x):
        return np.sqrt(np.asarray(x) + 3.2)


class Flat(Kinks):
    def vjp(self, x, cotangent):
        return cotangent.sum(axis=-1)


class Short(Kinks):
    def size(self, n):
        return n + 1


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
@pytest.mark.parametrize(
    ("agent", "given", "cause"),
    [
        ("skvi", {"state_dictionary": np.abs}, "must be a dictionary"),
        ("skvi", {"state_dictionary": Short()}, r"Short must give features of shape \(3, 2\)"),
        ("skvi", {"state_dictionary": Kinks(), "state_order": 2}, "not both"),
        ("skvi", {"state_dictionary": Roots()}, r"Roots are not finite at \[-"),
        ("sakc", {"state_dictionary": Flat()}, "vjp of Flat must have the shape"),
        ("sac_q", {"state_dictionary": Kinks()}, "has no tensor"),
    ],
)
def test_mistakes(agent, given, cause):
    with pytest.raises(InputError, match=cause):
        koopmanrl.train(agent, kinked(), **given)
