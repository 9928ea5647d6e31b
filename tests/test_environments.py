import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.integrate import solve_ivp

from koopmanrl import InputError
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments import BENCHMARKS, Lorenz


@pytest.mark.parametrize("env_id", BENCHMARKS)
def test_gymnasium_accepts_it(env_id):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # advice on unbounded and unnormalised spaces
        check_env(gym.make(env_id).unwrapped)


@pytest.mark.parametrize(("env_id", "steps"), [(name, 200 if "Linear" in name else 2000) for name in BENCHMARKS])
def test_episodes_are_truncated_and_actions_clipped(env_id, steps):
    env, twin = gym.make(env_id), gym.make(env_id)
    env.reset(seed=3), twin.reset(seed=3)
    first, bounded = env.step([1e6]), twin.step(env.action_space.high)
    assert np.array_equal(first[0], bounded[0]) and first[1] == bounded[1]
    first[0][:] = np.nan  # the caller's array is not the environment's
    ends = [env.step([0.0])[2:4] for _ in range(steps - 1)]
    assert ends == [(False, False)] * (steps - 2) + [(False, True)]


def test_runge_kutta_has_local_order_five():
    start, errors = np.array([3.0, -4.0, 20.0]), []
    for dt in (4e-3, 2e-3):
        exact = solve_ivp(lambda _, s: Lorenz._field(*s, 5.0), (0, dt), start, method="DOP853", rtol=1e-13, atol=1e-13)
        errors.append(np.linalg.norm(Lorenz(dt).dynamics(start, [5.0]) - exact.y[:, -1]))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("wrap", [lambda env: env, gym.Wrapper])
def test_no_transition_crosses_a_path(wrap):
    simulator = Simulator(wrap(gym.make("Lorenz-v0")))
    data = simulator.random_paths(4, 7, np.random.default_rng(0))
    assert np.array_equal(np.flatnonzero(data.first), [0, 7, 14, 21])
    assert np.array_equal(Lorenz().dynamics(data.x, data.u), data.x_next)


def test_mistakes_are_named():
    env = gym.make("FluidFlow-v0").unwrapped
    with pytest.raises(InputError, match=r"state.*\(3,\)"):
        env.reset(options={"state": [1, 2]})
    with pytest.raises(InputError, match="action has nan"):
        env.step([np.nan])
    with pytest.raises(InputError, match="dt must be positive"):
        Lorenz(dt=0)
