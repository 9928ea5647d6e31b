"""Runs that go online or have many states, and environments as other people write them."""

import functools
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import systems

import koopmanrl
from koopmanrl import InputError
from koopmanrl.agents.settings import ONLINE_PARTS
from koopmanrl.core import storage
from koopmanrl.data.simulator import Simulator
from koopmanrl.registry import find_algorithm
from koopmanrl.runs.config import resolve
from koopmanrl.runs.training import prepared
from koopmanrl.training.evaluation import episode_costs
from koopmanrl.training.online import method as online
from koopmanrl.training.online.collection import collect_round
from koopmanrl.training.replay import Replay

BRIEF = {"trials": True, "total_timesteps": 800, "trial_updates": 0.0012}
pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


def test_every_step_is_counted_and_learnt_from():
    env = Counted(gym.make("Cliff-v0"))
    with prepared(agent := find_algorithm("sakc"), resolve(agent, BRIEF), env) as training:
        rounds = len(list(training.run()))
    assert env.steps == training.learner.env_steps == len(training.learner.seen_data()) == 800 and rounds > 2


@pytest.mark.parametrize(
    ("name", "env_id", "given"),
    [
        ("sakc", "Cliff-v0", BRIEF),
        ("sakc", "Pendulum-v1", BRIEF | {"state_order": 2}),
        ("skvi", "MountainCarContinuous-v0", BRIEF | {"trials": None, "total_timesteps": 1300}),
        ("skvi", "KuramotoSivashinsky-v0", {"total_timesteps": 1500, "num_rounds": 3, "num_starts": 5}),
    ],
)
def test_resuming_after_every_round_changes_no_bit(name, env_id, given, tmp_path):
    agent = find_algorithm(name)
    settings, saved = resolve(agent, given | {"env_id": env_id}), tmp_path / "checkpoint"
    with prepared(agent, settings) as whole:
        rounds = len(list(whole.run()))
    for _ in range(rounds):
        with prepared(agent, settings) as pieces:
            if saved.exists():
                pieces.restore(storage.load(saved, {"checkpoint": dict}))
            next(pieces.run())
            storage.save(saved, "checkpoint", pieces.state())
    for training, file in ((whole, "whole"), (pieces, "pieces")):
        storage.save(tmp_path / file, "state", training.state() | {"seconds": 0})
    assert rounds > 1 and (tmp_path / "whole").read_bytes() == (tmp_path / "pieces").read_bytes()


@pytest.mark.parametrize("steps", [50, 150])
def test_a_budget_too_small_for_any_trial_still_gives_a_policy(steps):
    summary = koopmanrl.train("sakc", "Pendulum-v1", **BRIEF | {"total_timesteps": steps}).summary
    assert summary["env_steps"] == steps and summary["trial"] is None and summary["evaluation"]["mean_cost"] > 0


def test_the_commands_take_a_run_by_trials(cli):
    flags = (word for name, value in BRIEF.items() for word in (f"--{name}", value))
    status, out, _ = cli("sakc", "--env_id", "Pendulum-v1", *flags, "--run_dir", "run")
    assert status == 0 and "online (as asked)" in out
    assert cli("evaluate", "run", "--episodes", 2)[0] == 0 and "learnt0" in cli("explain", "run", "--all_terms")[1]


@pytest.mark.parametrize(
    "flag",
    [{"hidden_size": 8}, {"policy_lr": 0.1}, {"alpha": 5.0}, {"batch_size": 16}, {"gamma": 0.5}, {"action_order": 2}]
    + [{"without": part} for part in ONLINE_PARTS if part not in ("novelty", "behaviour")],
)
def test_a_flag_acts_online(flag):
    assert not np.array_equal(brief_actions(), brief_actions(**flag))


@functools.cache
def brief_actions(**flags):
    given = BRIEF | {"total_timesteps": 700, "trial_updates": 0.0035, "eval_episodes": 0} | flags
    return koopmanrl.train("sakc", "Pendulum-v1", **given).policy.act(np.eye(3))


def test_a_flag_that_cannot_act_is_refused_or_named():
    with pytest.raises(InputError, match="tau, local_features can have no effect on online"):
        koopmanrl.train("sakc", "Pendulum-v1", **BRIEF, local_features=3, tau=0.5)
    with pytest.raises(InputError, match="num_starts can have no effect on online"):
        koopmanrl.train("sakc", "Pendulum-v1", trials=True, num_starts=500)
    with pytest.raises(InputError, match="without can have no effect on rounds"):
        koopmanrl.train("skvi", "Pendulum-v1", trials=False, without=["soap"])
    given = BRIEF | {"trials": None, "total_timesteps": 1000, "eval_episodes": 0, "keep_best": False}
    warnings = koopmanrl.train("sakc", "MountainCarContinuous-v0", **given).summary["warnings"]
    assert "keep_best had no effect: this task goes by online learning." in warnings


class Arriving(systems.Wide):
    def price(self, x, u):
        return super().price(x @ self.a.T + u @ self.b.T, u)


@pytest.mark.parametrize(
    ("agent", "env", "steps"),
    [("skvi", systems.Wide(), 2000), ("sakc", Arriving(40, 2), 2000), ("sakc", systems.KuramotoSivashinsky(), 5000)],
)
def test_many_states_match_lqr_on_the_true_model(agent, env, steps):
    simulator = Simulator(gym.wrappers.TimeLimit(env, 100))
    summary = koopmanrl.train(agent, simulator.env, total_timesteps=steps, num_starts=10).summary
    scores = summary["evaluation"]
    lqr = episode_costs(systems.lqr_of(env).controller(), simulator, scores["episodes"]).mean()
    assert scores["mean_cost"] < 1.02 * lqr < 0.9 * scores["no_control_cost"] and summary["warnings"] == []


def test_many_states_with_another_reward_go_on_by_trials(tmp_path):
    env = gym.wrappers.TransformReward(gym.wrappers.TimeLimit(systems.KuramotoSivashinsky(), 50), np.exp)
    result = koopmanrl.train("sakc", env, **BRIEF | {"trials": None, "total_timesteps": 900})
    assert result.summary["by_trials"] == "the cost is not quadratic"
    result.policy.save(tmp_path / "policy")
    x = env.reset(seed=1)[0]
    assert np.array_equal(koopmanrl.load(tmp_path / "policy").act(x), result.policy.act(x))
    assert result.tensor.predict(x, np.zeros(8)).shape == x.shape


@pytest.mark.parametrize(
    ("n", "steps", "advice"), [(600, 10**5, "limit is 512 states"), (100, 1259, "total_timesteps to at least 1260")]
)
def test_too_much_is_refused_before_the_first_step(n, steps, advice):
    env = Counted(gym.wrappers.TimeLimit(systems.Wide(n), 50))
    with pytest.raises(InputError, match=advice):
        koopmanrl.train("sakc", env, total_timesteps=steps)
    assert env.steps == 0


class Nested(systems.TwoActions):
    """Dict and Tuple observations, and a time limit of its own."""

    offers_cost = False

    def __init__(self):
        super().__init__()
        box = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.observation_space = gym.spaces.Dict(spin=gym.spaces.Tuple([box, box]), roll=gym.spaces.Box(-9, 9, ()))

    def nested(self):
        return {"spin": (self.x[1:2], self.x[2:]), "roll": self.x[0]}

    def reset(self, **options):
        super().reset(**options)
        self.age = 0
        return self.nested(), {}

    def step(self, action):
        reward, self.age = super().step(action)[1], self.age + 1
        return self.nested(), reward, False, self.age == 60, {}


def test_nested_observations_and_an_undeclared_limit(tmp_path):
    env, given = Nested(), {"num_rounds": 1, "round_iterations": 1, "num_starts": 30}
    result = koopmanrl.train("sakc", env, **given)
    scores = result.summary["evaluation"]
    assert result.summary["env_steps"] == 400 + 60 and scores["mean_cost"] < 0.6 * scores["no_control_cost"]
    result.policy.save(tmp_path / "policy")
    policy, observation = koopmanrl.load(tmp_path / "policy"), env.reset(seed=0)[0]
    flat = gym.spaces.utils.flatten(env.observation_space, observation)
    assert np.allclose(policy.act(observation), policy.act(flat), atol=1e-5)
    assert policy.act({"spin": (np.zeros((5, 1)),) * 2, "roll": np.zeros(5)}).shape == (5, 2)
    with pytest.raises(InputError, match=r"no array of numbers at \['roll'\]"):
        policy.act({"spin": observation["spin"]})


def test_a_recorded_path_is_never_cut_short(tmp_path):
    simulators = [Simulator(Counted(gym.make("Pendulum-v1", max_episode_steps=1000))) for _ in range(2)]
    for simulator, may_cut in zip(simulators, (False, True), strict=True):
        with closing(simulator.link.write_to(tmp_path / "steps.bin")):
            replay, rng = Replay(simulator, 5000, None), np.random.default_rng(0)
            replay.collect_random(10, 10, rng)
            collect_round(replay, lambda x, step: np.zeros((1, 1)), may_cut, rng)
        assert replay.rows == 1010
    assert simulators[1].env.steps == 0


def test_actions_are_held_at_first_and_not_at_the_end():
    env = gym.make("Pendulum-v1", max_episode_steps=200)
    env.unwrapped.dt = 0.01
    with prepared(agent := find_algorithm("sakc"), resolve(agent, BRIEF | {"total_timesteps": 2100}), env) as training:
        list(training.run())
    changes = np.diff(training.learner.seen_data().u[:, 0]) != 0
    assert changes[500:900].mean() == 0.5 and changes[1900:].all()


@pytest.mark.parametrize(("speed", "cut"), [(8.0, 100), (1e-3, 255)])
def test_paths_stay_short_where_the_starts_cover_the_states(speed, cut):
    class Hanging(gym.Wrapper):
        def reset(self, **given):
            self.env.reset(**given)
            self.unwrapped.state = np.array([np.pi, self.np_random.choice([-speed, speed])])
            return self.unwrapped._get_obs(), {}

    replay = Replay(Simulator(Hanging(gym.make("Pendulum-v1", max_episode_steps=1000))), 4000, None)
    replay.collect_random(2000, 100, rng := np.random.default_rng(0))
    collect_round(replay, lambda x, step: np.zeros((1, 1)), True, rng)
    assert replay.rows - 2000 == pytest.approx(cut, abs=1)


def test_a_run_that_is_taken_up_goes_on_looking_for_a_goal(tmp_path, monkeypatch):
    koopmanrl.train("sakc", "MountainCarContinuous-v0", **BRIEF, eval_episodes=0, run_dir=tmp_path / "run")
    bonuses, novelty = [], online.novelty
    monkeypatch.setattr(online, "novelty", lambda data: bonuses.append(len(data)) or novelty(data))
    more = koopmanrl.train("sakc", start_from=tmp_path / "run", total_timesteps=200, alpha=5.0, callback=bonuses.append)
    assert bonuses[0] >= 800 and bonuses[-1].losses["alpha"] == pytest.approx(5, rel=0.1)
    assert not more.summary["found_goal"]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_networks_that_diverge_say_so():
    with pytest.raises(koopmanrl.DivergedError, match="gradient stopped being finite"):
        koopmanrl.train("sakc", "Pendulum-v1", **BRIEF | {"trial_updates": 0.01}, policy_lr=1e6)
