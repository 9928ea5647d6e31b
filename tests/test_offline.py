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
from koopmanrl.data.logs.reading import read_logs
from koopmanrl.data.logs.rewards import rewarded_transitions

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
COLUMNS = {"state": ["x"], "action": ["u"], "reward": "r"}
QUICK = {"trial_updates": 0.02, "hidden_size": 16, "batch_size": 64, "gamma": 0.8}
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
    data = rewarded_transitions(read_logs(tmp_path / "log.csv", settings.columns), 1, True)
    steps = np.c_[data.x, data.u, -data.cost, data.x_next, data.terminated].tolist()
    assert steps == [[0, 1, 5, 1, 0], [1, 2, 6, final_state, 1], [10, 3, 7, 11, 0]]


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
    flags = "--data log.csv --state x --action u --reward r --truncated timeout --trial_updates 0.02 --gamma 0.8"
    status, output, _ = cli("skvi", *flags.split(), "--run_dir", "run")
    policy = koopmanrl.load("run")
    assert status == 0 and "offline" in output and (policy.act(POINTS) * np.sign(POINTS) < -0.4).all()
    with compiled(policy, tmp_path) as act:
        assert act([0.3]) == pytest.approx(policy.act([0.3]))
    for command in ("explain", "resume", "report"):
        assert (outcome := cli(command, "run"))[0] == 0, outcome
    assert cli("explain", "run", "--spectrum")[0] == 0
    freeze_the_critics(monkeypatch)
    frozen = koopmanrl.train("sakc", data="log.csv", truncated="timeout", **COLUMNS, **QUICK).policy
    assert np.abs(frozen.act(POINTS)).max() < 0.2


def test_the_policy_stays_near_a_behaviour_that_hardly_explored():
    log = integrator(lambda x, rng: -0.3 * x + 0.01 * rng.normal())
    given = {"truncated": "timeout", "action_low": -1, "action_high": 1, **COLUMNS, **QUICK, "trial_updates": 0.05}
    held = koopmanrl.train("sakc", data=log, **given).policy
    assert held.act(POINTS) == pytest.approx(-0.3 * POINTS, abs=0.05)
    free = koopmanrl.train("sakc", data=log, without=["behaviour"], **given | QUICK).policy
    assert free.act(POINTS) != pytest.approx(-0.3 * POINTS, abs=0.15)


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
