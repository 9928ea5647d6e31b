"""What a run reports is what happened, old steps serve only their own problem, and no error loses any."""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import koopmanrl
from koopmanrl import InputError, KoopmanWarning
from koopmanrl.data.comparison import change_between
from koopmanrl.data.episode import EpisodeStream
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.policies.linear import LinearPolicy
from koopmanrl.training.evaluation import Evaluation, evaluate
from koopmanrl.training.loop import TrainingLoop

BRIEF = {"num_rounds": 3, "total_timesteps": 700}


class Lag(gym.Env):
    """Its noise obeys no seed, as a rig's does not. `fines` are paid at those of all its steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(-1, 1, (1,), np.float64)

    def __init__(self, pole=0.9, goal=0.0, noise=0.0, load=0.0, fail_at=None, fines=(), blind=(), world=0):
        self.pole, self.goal, self.noise, self.load = pole, goal, noise, load
        self.fail_at, self.fines, self.blind = fail_at, fines, blind
        self.steps, self.world = 0, np.random.default_rng(world)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.push = self.np_random.uniform(-1, 1, 1), self.load * self.world.normal()
        return self.x.copy(), {}

    def step(self, u):
        self.steps += 1
        if self.steps == self.fail_at:
            raise ConnectionError("cable pulled")
        cost = (self.x[0] - self.goal) ** 2 + 0.1 * u[0] ** 2 + 1e5 * (self.steps in self.fines)
        self.x = self.pole * self.x + 0.2 * u + self.push + self.noise * self.world.normal()
        return self.x + (np.nan if self.steps in self.blind else 0), -float(cost), False, False, {}


def lag(**given):
    return gym.wrappers.TimeLimit(Lag(**given), 50)


def constant(action, n=1):
    return LinearPolicy(n, -np.ones(1), np.ones(1), None, np.zeros((1, n)), np.zeros(n), np.array([action]))


@pytest.mark.parametrize("blind", [(), (70,)])
def test_a_rare_fine_counts_in_the_evaluation_and_in_a_return(blind):
    plain, fined = (evaluate(constant(0.0), Simulator(lag(fines=at, blind=blind)), 4) for at in ((), (70,)))
    assert fined.mean_cost - plain.mean_cost == pytest.approx(1e5 / 4)
    episodes = EpisodeStream(Simulator(lag(fines=(70,), blind=blind)), 0)
    assert [episodes.step(np.zeros(1)) for _ in range(100)][-1].whole[1] < -1e5


def test_a_spike_that_a_clean_simulator_repeats_is_believed():
    class Touching(Lag):
        def step(self, u):
            x, reward, *rest = super().step(u)
            return (x + 1e4, reward - 1e3, *rest) if u[0] > 0.97 else (x, reward, *rest)

    simulator = Simulator(gym.wrappers.TimeLimit(Touching(), 50))
    data = simulator.random_paths(10, 50, np.random.default_rng(0))
    assert len(data) == 500 < simulator.link.steps <= 600 and 0 < (data.cost > 1e3).sum() == (data.u > 0.97).sum()


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
def test_start_from_sees_a_new_bonus_at_the_goal(tmp_path):
    koopmanrl.train("skvi", lag(goal=1.5), run_dir=tmp_path / "run", **BRIEF)
    env = gym.wrappers.TransformReward(lag(goal=1.5), lambda reward: reward + (reward > -0.1))
    with pytest.warns(KoopmanWarning, match="rewards are not the earlier run's"):
        koopmanrl.train("skvi", env, start_from=tmp_path / "run", eval_episodes=0, trials=False, **BRIEF)


def test_a_rare_fine_is_learnt_from():
    data = Simulator(lag(fines=(70,))).random_paths(10, 10, np.random.default_rng(0))
    assert len(data) == 100 and data.cost[69] > 1e5


@pytest.mark.parametrize(
    ("cost", "interval", "idle", "worse"),
    [
        (None, None, 10, True),
        (13, (2, 24), 10, True),
        (10.5, (10.3, 10.7), 10, True),
        (11, (8, 14), 10, False),
        (-90, (-95, -85), -100, True),
        (-120, (-125, -115), -100, False),
        (13, (12, 14), None, False),
    ],
)
def test_what_is_clearly_worse_than_no_control(cost, interval, idle, worse):
    assert Evaluation(10, cost, interval, idle).worse_than_no_control == worse


def spoil(monkeypatch, rounds, n=1):
    """The policy of these rounds pushes as hard as it can."""
    own = TrainingLoop.policy
    monkeypatch.setattr(TrainingLoop, "policy", lambda self: constant(1.0, n) if self.done in rounds else own(self))


def test_a_harmful_last_policy_gives_way_to_the_best_that_was_tried(monkeypatch, tmp_path):
    spoil(monkeypatch, [3])
    with pytest.warns(KoopmanWarning, match="takes its place"):
        result = koopmanrl.train("skvi", lag(), run_dir=tmp_path / "run", **BRIEF)
    evaluation = result.summary["evaluation"]
    assert result.summary["status"] == "finished"
    assert evaluation["mean_cost"] < evaluation["no_control_cost"] < result.summary["fallback"]["replaced_cost"]
    (tmp_path / "run/policy.safetensors").unlink()
    with pytest.warns(KoopmanWarning, match="written again"):
        again = koopmanrl.train("skvi", lag(), run_dir=tmp_path / "run", resume=True, **BRIEF)
    assert again.policy.act([0.5]) == result.policy.act([0.5]) < -0.5


@pytest.mark.filterwarnings("always::koopmanrl.KoopmanWarning")
def test_a_run_that_found_nothing_but_harm_has_a_status_of_its_own(monkeypatch, cli):
    spoil(monkeypatch, range(9), 2)
    monkeypatch.setattr(TrainingLoop, "runners_up", lambda _: [constant(0.9, 2)])
    status, _, err = cli("skvi", "--env_id", "flaky:Flaky-v0", "--num_rounds", 2, "--run_dir", "run")
    assert status == 3 and "worse than no control" in err and koopmanrl.load("run").act([0, 0]) == 0.9
    assert json.loads(Path("run/summary.json").read_text())["status"] == "worse_than_no_control"
    assert cli("resume", "run")[0] == 3


@pytest.mark.parametrize("curve", [0.1, -0.1])
def test_skvi_gives_feedback_where_the_action_acts_through_a_curve(curve):
    u, x = np.random.default_rng(1).uniform(-1, 1, 200).repeat(4), [0.0]
    for push in u[:-1]:
        x.append(0.9 * x[-1] - 0.1 * x[-1] ** 3 + 0.3 * push + curve * push**2)
    task = {"state": "x", "action": "u", "target": 0.5, "action_low": -1, "action_high": 1}
    below, on, above = koopmanrl.train("skvi", data={"x": x, "u": u}, **task).policy.act([[0.0], [0.5], [1.0]])[:, 0]
    assert below > on + 0.1 and on > above + 0.1 and 0.3 * on + curve * on**2 == pytest.approx(0.0625, abs=1e-3)


@pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
def test_a_runs_tensor_takes_one_step_though_its_agent_imagines_longer_ones():
    env = gym.wrappers.TimeLimit(Lag(pole=0.999), 500)
    env = gym.wrappers.TransformAction(env, lambda u: 0.1 * u, env.action_space)
    result = koopmanrl.train("sakc", env, trials=True, total_timesteps=1000, trial_updates=0.0012, eval_episodes=0)
    assert result.summary["model"]["stride"] > 1
    assert result.tensor.predict([0.2], [0.5]) == pytest.approx(0.999 * 0.2 + 0.01, abs=5e-4)


def steps_of(seed, paths, **given):
    return Simulator(lag(world=seed, **given)).random_paths(paths, 10, np.random.default_rng(seed))


@pytest.mark.parametrize("rig", [{}, {"noise": 0.01}, {"noise": 0.2}, {"load": 0.1}])
def test_the_same_rig_is_not_taken_for_another(rig):
    for seed in range(10):
        assert not any(change_between(steps_of(seed, 5 + 4 * seed, **rig), steps_of(100 + seed, 2, **rig)) or ())


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(("now", "change"), [({"goal": 0.1}, (False, True)), ({"pole": -0.5}, (True, False))])
def test_another_goal_or_plant_shows_in_twenty_steps(now, change, noise):
    assert change_between(steps_of(0, 40, noise=noise), steps_of(1, 2, noise=noise, **now)) == change


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize("rounds", [1, 3])
def test_resume_refuses_another_goal_and_leaves_the_run_as_it_was(rounds, noise, tmp_path):
    def call(callback=None, **now):
        options = {"run_dir": tmp_path / "run", "resume": True, "callback": callback, "eval_episodes": 0}
        return koopmanrl.train("skvi", lag(noise=noise, **now), **options, **BRIEF)

    call(lambda report: report.done < rounds, goal=0.5)
    steps = (tmp_path / "run/steps.bin").read_bytes()
    with pytest.raises(InputError, match="pays other rewards"):
        call(goal=-0.5, world=1)
    assert (tmp_path / "run/steps.bin").read_bytes() == steps
    assert call(goal=0.5, world=2).policy.act([0.0]) > 0.5


def test_resume_on_logs_refuses_another_cost_or_dictionary(tmp_path):
    data = steps_of(0, 4)
    table = {"x": data.x, "u": data.u, "run": data.path}

    def call(goal, order=1):
        code = {"cost": lambda x, u: (x - goal)[..., 0] ** 2 + u[..., 0] ** 2, "state_dictionary": Monomials(order)}
        task = {"state": "x", "action": "u", "episode": "run", "action_low": -1, "action_high": 1, "num_rounds": 1}
        return koopmanrl.train("skvi", data=table, run_dir=tmp_path / "run", resume=True, **code, **task)

    action = call(0.4).policy.act([0.0])
    with pytest.raises(InputError, match="another cost"):
        call(-0.4)
    with pytest.raises(InputError, match="its state_dictionary is"):
        call(0.4, order=2)
    assert call(0.4).policy.act([0.0]) == action > 0


@pytest.mark.parametrize("other", [{"pole": -0.5}, {"fines": (90,)}])
def test_another_runs_steps_are_refused(other, tmp_path):
    for name, env in (("ours", lag(fail_at=100)), ("theirs", lag(fail_at=200, **other))):
        with pytest.raises(ConnectionError):
            koopmanrl.train("skvi", env, run_dir=tmp_path / name, **BRIEF)
    shutil.copy(tmp_path / "theirs/steps.bin", tmp_path / "ours")
    with pytest.raises(InputError, match="other steps than this run took"):
        koopmanrl.train("skvi", lag(), run_dir=tmp_path / "ours", resume=True, **BRIEF)
    (tmp_path / "ours/steps.bin").unlink()
    assert koopmanrl.train("skvi", lag(), run_dir=tmp_path / "ours", resume=True, **BRIEF).policy.act([0.5]) < -0.5


@pytest.mark.parametrize("goal", [0.6, -0.6])
def test_start_from_on_a_noisy_rig_prices_old_steps_for_the_goal_of_today(goal, tmp_path):
    koopmanrl.train("skvi", lag(goal=0.6, noise=0.01), run_dir=tmp_path / "run", eval_episodes=0, **BRIEF)
    result = koopmanrl.train("skvi", lag(goal=goal, noise=0.01, world=1), start_from=tmp_path / "run", **BRIEF)
    assert result.policy.act([0.0]) * goal > 0.3 and result.summary["start"]["steps"] >= 500


@pytest.mark.parametrize("wrapper", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward])
def test_units_that_drift_are_refused_before_any_step(wrapper):
    env = wrapper(lag())
    with pytest.raises(InputError, match=wrapper.__name__):
        koopmanrl.train("skvi", env, **BRIEF)
    assert env.unwrapped.steps == 0
    env.update_running_mean = False
    assert koopmanrl.train("skvi", env, **BRIEF).policy.act([0.5]) < -0.5


@pytest.mark.parametrize("fail_at", [100, 1200])
def test_without_a_folder_an_error_loses_nothing(fail_at, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    whole = koopmanrl.train("skvi", undisturbed := lag(), **BRIEF)
    assert not list(tmp_path.glob("koopmanrl-*"))
    with pytest.raises(ConnectionError) as caught:
        koopmanrl.train("skvi", lag(fail_at=fail_at), **BRIEF)
    error = caught.value
    assert "resume=True" in error.__notes__[-1]
    assert error.policy is None if fail_at == 100 else error.policy.act([0.5]) == whole.policy.act([0.5])
    result = koopmanrl.train("skvi", mended := lag(), run_dir=error.run_dir, resume=True, **BRIEF)
    assert result.policy.act([0.5]) == pytest.approx(whole.policy.act([0.5]), abs=0.02)
    assert mended.unwrapped.steps <= undisturbed.unwrapped.steps - fail_at + 50


@pytest.mark.parametrize(
    ("answer", "stops"),
    [(0, True), (np.array([False]), True), (np.int64(0), True), ([], True), (None, False), (1, False)],
)
def test_a_callback_stops_the_run_with_any_false_number(answer, stops):
    result = koopmanrl.train("skvi", lag(), callback=lambda _: answer, eval_episodes=0, **BRIEF)
    assert result.summary["status"] == ("stopped" if stops else "finished")


def test_half_the_gain_shows_though_no_single_step_does():
    weaker = gym.wrappers.TransformAction(lag(noise=0.03, world=1), lambda u: u / 2, Lag.action_space)
    new = Simulator(weaker).random_paths(3, 10, np.random.default_rng(1))
    assert change_between(steps_of(0, 40, noise=0.03), new).dynamics
