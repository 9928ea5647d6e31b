"""Learning from logged rewards: how such logs are read, and what is learnt from them."""

import gymnasium as gym
import minari
import numpy as np
import pandas as pd
import pytest
from minari.data_collector import EpisodeBuffer
from test_export import compiled
from test_online import freeze_the_critics

import koopmanrl
from koopmanrl.agents.settings import LogControlSettings
from koopmanrl.data.logs.rewards import read_rewarded

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
COLUMNS = {"state": ["x"], "action": ["u"], "reward": "r"}
BRIEF = {"trial_updates": 0.1, "gamma": 0.8}
QUICK = BRIEF | {"trial_updates": 0.02, "hidden_size": 16, "batch_size": 64}
POINTS = np.array([[-0.8], [0.8]])


@pytest.mark.parametrize(
    ("text", "final_state"),
    [
        ("x,u,r,end\n0,1,5,0\n1,2,6,1\n10,3,7,0\n11,4,8,0\n", 2),
        ("x,u,r,end\n0,1,5,False\n1,2,6,True\n3,,,\n10,3,7,False\n11,,,\n", 3),
        ("x,u,r,end\n0,1,5,\n1,2,6,\n3,,,1\n10,3,7,\n11,,,\n", 3),
        ("x,u,r,end,episode\n0,1,5,0,a\n1,2,6,1,a\n3,0,0,1,a\n10,3,7,0,b\n11,4,8,0,b\n", 3),
    ],
    ids=["no final state", "flag on the step", "flag on the state", "padded"],
)
def test_every_way_to_log_an_end_reads_alike(text, final_state, tmp_path):
    (tmp_path / "log.csv").write_text(text)
    episode = "episode" if "episode" in text else None
    settings = LogControlSettings(state=("x",), action=("u",), reward="r", terminated="end", episode=episode)
    data = read_rewarded([str(tmp_path / "log.csv")], settings).steps
    steps = np.c_[data.x, data.u, -data.cost, data.x_next, data.terminated].tolist()
    assert steps == [[0, 1, 5, 1, 0], [1, 2, 6, final_state, 1], [10, 3, 7, 11, 0]]


def test_episodes_of_one_step_are_kept(tmp_path):
    (tmp_path / "log.csv").write_text("x,u,r,end\n0,1,5,1\n1,2,6,0\n3,1,7,1\n4,2,8,1\n5,1,9,1\n")
    settings = LogControlSettings(state=("x",), action=("u",), reward="r", terminated="end")
    data = read_rewarded([str(tmp_path / "log.csv")], settings).steps
    assert (-data.cost).tolist() == [5, 6, 7, 8, 9] and data.terminated.tolist() == [1, 0, 1, 1, 1]


def integrator(behaviour, episodes=60):
    """x′ = x + u/4, which pays −x². So the best action takes x to 0, and only later rewards show it."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(episodes):
        x = rng.uniform(-1, 1)
        for step in range(10):
            u = behaviour(x, rng)
            rows.append((x, u, -(x**2), step == 9))
            x += u / 4
    return pd.DataFrame(rows, columns=["x", "u", "r", "timeout"])


def random_log():
    return integrator(lambda x, rng: rng.uniform(-1, 1))


def test_random_steps_and_their_rewards_give_a_controller(cli, tmp_path, monkeypatch):
    random_log().to_csv("log.csv")
    flags = "--data log.csv --state x --action u --reward r --truncated timeout --trial_updates 0.1 --gamma 0.8"
    status, output, _ = cli("skvi", *flags.split(), "--run_dir", "run")
    policy = koopmanrl.load("run")
    assert status == 0 and "offline" in output and (policy.act(POINTS) * np.sign(POINTS) < -0.4).all()
    with compiled(policy, tmp_path) as act:
        assert act([0.3]) == pytest.approx(policy.act([0.3]))
    for command in ("explain", "resume", "report"):
        assert (outcome := cli(command, "run"))[0] == 0, outcome
    assert cli("explain", "run", "--spectrum")[0] == 0
    assert cli("sweep", "--algorithms", "sakc", "--seeds", 1, *flags.split(), "--output_dir", "s", "--dry_run")[0] == 0
    freeze_the_critics(monkeypatch)
    frozen = koopmanrl.train("skvi", data="log.csv", truncated="timeout", **COLUMNS, **BRIEF).policy
    assert np.abs(frozen.act(POINTS)).max() < 0.2


def test_the_policy_stays_near_a_behaviour_that_hardly_explored():
    log = integrator(lambda x, rng: -0.3 * x + 0.01 * rng.normal())
    given = {"truncated": "timeout", "action_low": -1, "action_high": 1, **COLUMNS, **QUICK, "trial_updates": 0.05}
    held = koopmanrl.train("sakc", data=log, **given).policy
    assert held.act(POINTS) == pytest.approx(-0.3 * POINTS, abs=0.05)
    free = koopmanrl.train("sakc", data=log, without=["behaviour"], **given | QUICK).policy
    assert free.act(POINTS) != pytest.approx(-0.3 * POINTS, abs=0.15)


def test_a_shuffled_buffer_needs_its_next_states_and_a_run_goes_on_from_another(tmp_path):
    log = random_log().eval("y = x + u / 4").sample(frac=1, random_state=0)
    hardly = {"trial_updates": 0.0005}
    blind = koopmanrl.train("sakc", data=log, **COLUMNS, **QUICK | hardly, bad_rows="keep")
    assert any("order of time" in warning for warning in blind.summary["warnings"])
    first = koopmanrl.train("skvi", data=log, next_state="y", run_dir=tmp_path, **COLUMNS, **BRIEF).policy
    more = koopmanrl.train("skvi", start_from=tmp_path, **hardly).policy
    for policy in (first, more):
        assert (policy.act(POINTS) * np.sign(POINTS) < -0.4).all()


@pytest.mark.parametrize(
    ("options", "given", "discrete"),
    [
        ([0, 1, 3], {}, True),
        ([-1, 1], {}, False),
        ([-1, 1], {"discrete": True}, True),
        ([0, 1], {"discrete": False}, False),
    ],
)
def test_choices_are_told_from_test_signals(options, given, discrete):
    log = integrator(lambda x, rng: rng.choice(options))
    policy = koopmanrl.train("sakc", data=log, callback=lambda _: False, **COLUMNS, **QUICK, **given).policy
    assert policy.discrete == discrete


def test_a_stopped_run_resumes_to_the_same_bits(tmp_path):
    given = {"data": random_log(), "truncated": "timeout", **COLUMNS, **QUICK, "trial_updates": 0.004}
    whole = koopmanrl.train("sakc", **given).policy
    koopmanrl.train("sakc", run_dir=tmp_path, callback=lambda report: report.done < 9, **given)
    resumed = koopmanrl.train("sakc", run_dir=tmp_path, resume=True, **given).policy
    assert np.array_equal(resumed.act(POINTS), whole.act(POINTS))


def test_a_minari_dataset_with_choices_and_terminations(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    env, rng, buffers = gym.make("CartPole-v1"), np.random.default_rng(0), []
    for seed in range(60):
        observations, steps = [env.reset(seed=seed)[0]], []
        while not steps or not steps[-1][2]:
            observation, *outcome, _ = env.step(action := rng.integers(2))
            observations.append(observation)
            steps.append((action, *outcome))
        columns = dict(
            zip(("actions", "rewards", "terminations", "truncations"), zip(*steps, strict=True), strict=True)
        )
        buffers.append(EpisodeBuffer(observations=observations, **{name: list(c) for name, c in columns.items()}))
    with pytest.warns(UserWarning):  # of the author and the other notes that a published set should have
        minari.create_dataset_from_buffers("test/random-v0", buffers, env=env)
    dataset = minari.load_dataset("test/random-v0")
    result = koopmanrl.train("sakc", data=dataset, **QUICK | {"gamma": 0.97, "trial_updates": 0.04})
    assert result.summary["logs"]["rows"] == dataset.total_steps
    observation = env.reset(seed=100)[0]
    for _ in range(100):
        observation, _, fallen, *_ = env.step(result.policy.act(observation))
        assert not fallen


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [
        ({"r": 1.0}, {}, "always 1"),
        ({"u": 1.0}, {}, "never changes"),
        ({"timeout": 2}, {}, "not a flag"),
        ({}, {"target": 0}, "reward or target"),
        ({}, {"action_high": 0.5}, "beyond its bounds"),
        ({}, {"total_timesteps": 100}, "no effect on offline"),
        ({}, {"reward": None, "target": 0}, "go with a reward"),
    ],
)
def test_what_cannot_work_is_refused(change, given, message):
    with pytest.raises(koopmanrl.InputError, match=message):
        koopmanrl.train("sakc", data=random_log().assign(**change), truncated="timeout", **COLUMNS | given)
