"""Learning by trials, many states, and environments as other people write them."""

import gymnasium as gym
import numpy as np
import pytest
import systems

import koopmanrl
from koopmanrl import InputError
from koopmanrl.agents import find_agent
from koopmanrl.core import storage
from koopmanrl.core.arrays import Standardiser
from koopmanrl.data.simulator import Simulator
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.learning.evaluation import episode_costs
from koopmanrl.models.model import Model
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.runs.config import resolve
from koopmanrl.runs.training import prepared
from koopmanrl.trials.blunders import Blunders
from koopmanrl.trials.contest import Contest, Record, fair_cost
from koopmanrl.trials.experience import steadiness, strided
from koopmanrl.trials.gathering import Experience
from koopmanrl.trials.trying import race_limits

BRIEF = {"trials": True, "total_timesteps": 500, "trial_updates": 0.004, "num_starts": 30}
pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")


def test_the_actor_swings_the_pendulum_up():
    result = koopmanrl.train("sakc", "Pendulum-v1", trials=True, linear_start=False, total_timesteps=1500)
    assert result.summary["evaluation"]["mean_cost"] < 300 and result.summary["warnings"] == []
    assert result.summary["trial"]["kind"] == "network" and result.summary["cost"]["form"] == "learnt"


def test_skvi_learns_from_terminations_with_learnt_features():
    given = {"linear_start": False, "total_timesteps": 1200, "trial_updates": 0.06}
    scores = koopmanrl.train("skvi", "Cliff-v0", trials=True, **given).summary["evaluation"]
    assert scores["mean_cost"] < -190 and scores["no_control_cost"] > -50


def test_a_reward_that_is_paid_only_at_a_distant_goal_is_found():
    summary = koopmanrl.train("sakc", "MountainCarContinuous-v0", total_timesteps=5000, trial_updates=0.04).summary
    assert summary["by_trials"] == "the rewards show no goal yet" and summary["evaluation"]["mean_cost"] < -80


class Counted(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


def test_trials_are_counted_and_the_best_one_is_delivered():
    env = Counted(gym.make("Cliff-v0"))
    with prepared(agent := find_agent("sakc"), resolve(agent, BRIEF), env) as training:
        costs = [training.learner.facts()["trial"]["cost"] for _ in training.run()]
    assert env.steps == training.learner.env_steps == len(training.learner.seen_data()) <= 500
    assert len(costs) > 1 and costs == sorted(costs, reverse=True)


@pytest.mark.parametrize(
    ("name", "env_id", "given"),
    [
        ("sakc", "Cliff-v0", BRIEF),
        ("skvi", "MountainCarContinuous-v0", BRIEF | {"trials": None, "total_timesteps": 2600}),
        ("skvi", "KuramotoSivashinsky-v0", {"total_timesteps": 1500, "num_rounds": 3, "num_starts": 5}),
    ],
)
def test_resuming_after_every_round_changes_no_bit(name, env_id, given, tmp_path):
    agent = find_agent(name)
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
    summary = koopmanrl.train(
        "sakc", "Pendulum-v1", **BRIEF | {"total_timesteps": steps, "linear_start": False}
    ).summary
    assert summary["env_steps"] == steps and summary["trial"] is None and summary["evaluation"]["mean_cost"] > 0


def test_the_commands_take_a_run_by_trials(cli):
    flags = (word for name, value in BRIEF.items() for word in (f"--{name}", value))
    status, out, _ = cli("sakc", "--env_id", "Pendulum-v1", *flags, "--linear_start", "false", "--run_dir", "run")
    assert status == 0 and "real episodes" in out
    assert cli("evaluate", "run", "--episodes", 2)[0] == 0 and "learnt0" in cli("explain", "run", "--all_terms")[1]


def test_a_stride_has_the_mean_action_and_the_whole_cost_and_crosses_no_reset():
    x, first = np.arange(5.0)[:, None], np.array([1, 0, 0, 1, 0], bool)
    data = Transitions(x, np.array([[1.0], [1], [-1], [0], [0]]), x + 1, x[:, 0], first & False, first)
    runs = strided(data, 2)
    assert np.c_[runs.x, runs.u, runs.x_next, runs.cost].tolist() == [[0, 1, 2, 1], [1, 0, 3, 3], [3, 0, 5, 7]]
    assert steadiness(data, 2, Standardiser(np.zeros(1), np.ones(1))) == pytest.approx([1, 0, 1], abs=0.01)


def test_the_luck_of_the_starts_is_taken_off_only_where_the_model_knows_it():
    typical, lucky = np.linspace(0, 20, 50), np.array([1.0, 2, 3, 4])
    assert fair_cost(lucky + 5, lambda: lucky, typical) == pytest.approx(15)
    assert fair_cost(np.array([900.0, -900, 900, -900]), lambda: lucky, typical) == pytest.approx(0, abs=0.01)


def test_a_broken_promise_is_remembered_and_the_champion_stays():
    contest, promises = Contest(), {"network": -40.0, "linear": -300.0}
    assert contest.pick(promises, 0.1) == "linear"
    contest.note("linear", 295.0, 0.1)
    assert contest.pick(promises, 0.11) == "network" and contest.pick(promises, 0.9) == "linear"
    assert [contest.pick(promises, 0.9) for _ in range(3)] == ["network", "network", "linear"]
    contest.challenge("good", -1249.0, {})
    contest.challenge("later", -13.0, {})
    assert contest.champion == "good" and contest.pick(promises, 0.9) == "network"


def test_a_long_path_goes_on_only_while_it_leads_the_champion():
    simulator, rng = Simulator(gym.make("Pendulum-v1", max_episode_steps=1000)), np.random.default_rng(0)
    experience, contest = Experience(simulator, 10**4, None, np.zeros((1, 3))), Contest()
    experience.wander(10, 10, rng)
    idle = LinearPolicy(3, simulator.low, simulator.high, None, np.zeros((1, 3)), np.zeros(3), np.zeros(1))
    pace = np.r_[np.full(400, 1e6), np.zeros(600)]  # it is slow to start, and then makes up for that
    contest.challenge(idle, 0.0, {}, Record(np.zeros(1), np.zeros((1, 3)), pace))
    for progress, steps in ((0.5, 500), (0.9, 1000)):
        path, whole = experience.follow(idle, 0.0, 1000, rng, limits=race_limits(experience, contest, progress))
        assert (len(path), whole) == (steps, steps == 1000)


def test_blunders_are_expected_at_a_wall_and_nowhere_else():
    rng = np.random.default_rng(0)
    x, u, never = rng.uniform(-1, 1, (2000, 1)), rng.uniform(-1, 1, (2000, 1)), np.zeros(2000, bool)
    model = Model(KoopmanTensor(Monomials(1), Monomials(1)).fit(x, u, x + 0.1 * u))
    smooth, walled = (
        Transitions(x, u, after, u[:, 0], never, never) for after in (x + 0.1 * u, np.minimum(x + 0.1 * u, 0.7))
    )
    assert Blunders(1, 1, rng).fit(model, smooth, smooth, 2000, rng, "cpu") is None
    free, stopped = Blunders(1, 1, rng).fit(model, walled, walled, 2000, rng, "cpu")(np.array([[0, 0.5], [0.9, 0.5]]))
    assert free < -2 and stopped > 2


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
