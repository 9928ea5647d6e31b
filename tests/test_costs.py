"""Each kind of cost, and what the agents make of a cost that the user gives them."""

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
import systems
from quick import QUICK

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.simulator import Simulator
from koopmanrl.tasks.cost import Cost
from koopmanrl.tasks.function import as_given
from koopmanrl.tasks.kinds import KINDS, cost_from_state, cost_state, fit_cost
from koopmanrl.tasks.quadratic import quadratic_in_action

X, U = np.split(np.random.default_rng(0).uniform([0, -30, -1], [2, -10, 1], (500, 3)), [2], axis=1)
BOUNDS = -np.ones(1), np.ones(1)
SMALL = {"num_rounds": 3, "num_starts": 100}


def bowl(x, u):
    return (x[..., 0] - 1) ** 2 + 0.01 * x[..., 1] * u[..., 0] + u[..., 0] ** 2


def wavy(x, u):
    return bowl(x, u) + np.sin(3 * x[..., 0])


class Drift(systems.Plant):
    """x′ = x + 0.1·u. Its own reward wants x = 0."""

    target, box, bounds, dt, offers_cost = (0,), ([-2], [2]), ([-3], [3]), 0.1, False

    def field(self, x, u):
        return (u,)


def drift():
    return gym.wrappers.TimeLimit(Drift(), 60)


def lopsided(x, u):
    """Least at x = 1, where the best quadratic fit is not."""
    return np.exp(1.5 * (1 - x[..., 0])) + 1.5 * (x[..., 0] - 1) + 0.1 * u[..., 0] ** 2


def resting_state(policy):
    x = np.array([-1.5])
    for _ in range(100):
        x = x + 0.1 * policy.act(x)
    return x[0]


class Wanting(gym.Wrapper):
    def cost(self, x, u):
        return lopsided(x, u)


@pytest.mark.parametrize(
    "cost",
    [fit_cost(X, U, bowl(X, U), "rewards"), fit_cost(X, U, wavy(X, U), "rewards"), as_given(wavy, X, U, *BOUNDS, "")],
    ids=lambda cost: cost.form,
)
def test_values_and_gradients_agree_in_every_form(cost):
    rows = np.hstack([X, U])[:8]
    steps = [(rows + h, rows - h) for h in 1e-5 * np.eye(3)]
    expected = np.transpose([(cost(a[:, :2], a[:, 2:]) - cost(b[:, :2], b[:, 2:])) / 2e-5 for a, b in steps])
    np.testing.assert_allclose(np.hstack(cost.gradient(X[:8], U[:8])), expected, atol=1e-6)

    states, actions, costs = (Standardiser(*np.array(part)) for part in ([[1, -9], [2, 7.0]], [[0.1], [3]], [5, 4.0]))
    scaled = np.hstack([states(X[:8]), actions(U[:8])]).T[None].copy()
    values, slopes = cost.on_paths(states, actions, costs, np.dtype(float))(scaled, True)
    np.testing.assert_allclose(costs.undo(values[0]), cost(X[:8], U[:8]), atol=1e-3)
    np.testing.assert_allclose(slopes[0].T * 4 / [2, 7, 3], expected, atol=1e-3)


def test_only_a_true_quadratic_is_replaced_by_one():
    def fenced(x, u):  # a quadratic on all of the data
        return bowl(x, u) + 50 * np.maximum(x[..., 0] - 2.5, 0)

    assert as_given(bowl, X, U, *BOUNDS, "").form == "quadratic"
    far = np.array([[3.5, -20.0]])
    assert as_given(fenced, X, U, *BOUNDS, "")(far, U[:1]) == fenced(far, U[:1])


def test_what_the_state_alone_costs_is_no_error_of_the_fit_in_the_action():
    assert quadratic_in_action(as_given(wavy, X, U, *BOUNDS, ""), X, U, U[::-1]).error < 1e-9


def test_a_new_kind_needs_one_line_to_be_fitted_and_stored(monkeypatch):
    class Effort(Cost):
        def __init__(self, price, error, source="given"):
            self.price, self.error, self.source = price, error, source

        def __call__(self, x, u):
            return self.price * np.abs(u).sum(axis=-1)

        @classmethod
        def fit(cls, x, u, costs):
            price = costs.sum() / np.abs(u).sum()
            return cls(price, np.std(cls(price, 0)(x, u) - costs) / np.std(costs))

    monkeypatch.setitem(KINDS, "effort", Effort)
    cost = cost_from_state(cost_state(fit_cost(X, U, 3 * np.abs(U[:, 0]), "rewards")))
    assert cost.exact and cost(X[0], np.array([-2.0])) == pytest.approx(6)


@pytest.mark.parametrize("agent", ["skvi", "sakc"])
@pytest.mark.slow(but="skvi")
def test_a_given_cost_is_minimised_and_reported(agent):
    result = koopmanrl.train(agent, drift(), cost=lopsided, **SMALL)
    assert resting_state(result.policy) == pytest.approx(1, abs=0.02)
    scores = result.summary["evaluation"]
    assert 60 < scores["mean_cost"] < 0.3 * scores["no_control_cost"]  # a step costs at least 1
    assert result.summary["cost"]["relative_error"] < 1e-9


def test_a_barrier_that_only_no_control_crosses_loses_no_run():
    class Falling(Drift):
        box = ([-0.5], [0.5])

        def field(self, x, u):
            return (x + u,)

    def cost(x, u):
        return x[:, 0] ** 2 + u[:, 0] ** 2 - np.log(400 - x[:, 0] ** 2)

    result = koopmanrl.train("skvi", gym.wrappers.TimeLimit(Falling(), 100), cost=cost, **QUICK["skvi default"])
    assert result.summary["evaluation"]["no_control_cost"] is None and result.summary["evaluation"]["mean_cost"] < -590


def test_lqr_follows_a_given_cost():
    policy = koopmanrl.train(
        "lqr", drift(), cost=lambda x, u: 9 * x[:, 0] ** 2 + u[:, 0] ** 2, total_timesteps=1
    ).policy
    p = scipy.linalg.solve_discrete_are(1, 0.1, 9, 1).item()
    assert policy.act([0.5]) == pytest.approx(-0.5 * 0.1 * p / (1 + 0.01 * p))


def test_a_controller_from_logs_follows_a_given_cost(tmp_path):
    data = Simulator(drift()).random_paths(30, 20, np.random.default_rng(0))
    np.savez(tmp_path / "log.npz", x=data.x[:, 0], u=data.u[:, 0], run=data.path)
    columns = {"data": tmp_path / "log.npz", "state": "x", "action": "u", "episode": "run"}
    result = koopmanrl.train("skvi", cost=lopsided, action_low=-3, action_high=3, **columns, **SMALL)
    assert resting_state(result.policy) == pytest.approx(1, abs=0.02)


def test_skvi_reports_the_error_of_the_fit_that_it_acts_by():
    def cost(x, u):
        return x[..., 0] ** 2 + np.minimum(u[..., 0] ** 2, 0.3)

    with pytest.warns(KoopmanWarning, match="quadratic fit of what they cost"):
        result = koopmanrl.train("skvi", drift(), cost=cost, **QUICK["skvi default"])
    assert result.summary["cost"]["relative_error"] > 0.5


def test_the_cost_of_a_wrapper_is_honoured():
    with pytest.warns(KoopmanWarning, match="Wanting is far from minus the reward"):
        result = koopmanrl.train("skvi", gym.wrappers.RecordEpisodeStatistics(Wanting(drift())), **SMALL)
    assert resting_state(result.policy) == pytest.approx(1, abs=0.02)


def test_the_cost_of_a_wrapper_is_never_ignored_in_silence():
    hidden = gym.wrappers.TransformObservation(Wanting(drift()), lambda x: 2 * x, None)
    with pytest.raises(InputError, match="Make Wanting the outermost wrapper"):
        koopmanrl.train("sakc", hidden)
    for agent in ("reinforce", "sac_q", "sakc paper"):
        with pytest.warns(KoopmanWarning, match="does not read the cost.* of Wanting"):
            koopmanrl.train(agent.split()[0], Wanting(drift()), **QUICK[agent] | {"total_timesteps": 130})


@pytest.mark.parametrize(
    ("cost", "cause"),
    [
        (3, "must be a function"),
        (lambda x, u: (x**2).sum(), "must be batched"),
        (lambda x: x, "it raised"),
        (lambda x, u: np.where(x[:, 0] > 0, np.inf, 1), "is inf at x = "),
    ],
)
def test_mistakes_in_a_cost(cost, cause):
    with pytest.raises(InputError, match=cause):
        koopmanrl.train("skvi", drift(), cost=cost)
