"""What `plot` draws, and what `explain` prints, for few states and for many."""

import json
import re
from itertools import pairwise
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from test_explain import evaluated

import koopmanrl
from koopmanrl import KoopmanWarning
from koopmanrl.figures import style


class Rod(gym.Env):
    """Heat in a ring of cells, which two heaters should hold at 1. It renders its first cell as a grey."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012
    action_space = gym.spaces.Box(-1, 3, (2,), np.float64)

    def __init__(self, cells=2, render_mode=None):
        self.observation_space, self.render_mode = gym.spaces.Box(-np.inf, np.inf, (cells,), np.float64), render_mode
        self.angles = 2 * np.pi * np.arange(cells) / cells

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        level, size = self.np_random.uniform(-1, 1, 2)
        self.x = level + size * np.cos(self.angles)
        return self.x.copy(), {}

    def step(self, u):
        cost = np.mean((self.x - 1) ** 2) + 0.01 * u @ u
        self.x = 0.9 * self.x + 0.1 * (u.mean() + (u[0] - u[1]) * np.cos(self.angles))
        return self.x.copy(), -cost, False, False, {}

    def render(self):
        return np.full((8, 8, 3), np.clip(100 + 100 * self.x[0], 0, 255), np.uint8)


gym.register("Rod-v0", Rod, max_episode_steps=20)


@pytest.fixture(scope="module", params=[2, 10, 100])
def run(request, tmp_path_factory):
    folder, brief = tmp_path_factory.mktemp("rod") / "run", {"num_rounds": 1, "round_iterations": 1, "actor_steps": 1}
    brief |= {"total_timesteps": 1300, "state_order": 1 if request.param < 100 else None, "eval_episodes": 0}
    koopmanrl.train("sakc", "Rod-v0", env_kwargs={"cells": request.param}, run_dir=folder, **brief)
    return folder, request.param


@pytest.fixture
def drawn(monkeypatch):
    """The figures by name, laid out and not written."""
    figures = {}

    def keep(figure, path):
        figure.draw_without_rendering()
        figures[Path(path).stem] = figure

    monkeypatch.setattr(style, "save", keep)
    return figures


@pytest.mark.slow(but="2|100")
def test_every_state_is_drawn_legibly(run, drawn, cli):
    folder, n = run
    assert cli("plot", folder, "--output_dir", "figures", "--paths", 2, "--no_gif")[0] == 0
    paths = drawn["trajectories"]
    if n <= 10:
        assert {axes.get_ylabel() for axes in paths.axes} >= {f"x{i}" for i in range(n)}
        low, high = drawn["value_and_policy"].axes[0].get_xlim()
        assert -2.1 < low < high < 2.1  # the states that there are
    else:
        assert [image.get_array().shape[0] for axes in paths.axes for image in axes.images] == [n, n]
        assert "the field" in paths.axes[-1].get_ylabel()
    for axes in (axes for figure in drawn.values() for axes in figure.axes):
        for axis in (axes.xaxis, axes.yaxis):
            boxes = [label.get_window_extent() for label in axis.get_ticklabels() if label.get_text()]
            assert not any(one.overlaps(other) for one, other in pairwise(boxes))


def test_explain_is_short_and_gives_a_control_law(run, cli):
    folder, n = run
    status, out, _ = cli("explain", folder)
    assert status == 0 and len(out.splitlines()) < 80 and not re.search(rf"\bx{n}\b", out)
    law, policy = json.loads(cli("explain", folder, "--json")[1]), koopmanrl.load(folder)
    x = np.array(law["x"]) + 0.003
    assert np.allclose(law["u"], 1, atol=0.4)  # the steady action, after one large step of the actor
    assert np.allclose(law["u"] - np.array(law["gain"]) @ (x - law["x"]), policy.act(x), atol=1e-3)
    if n <= 10:
        values = dict(zip(law["states"], x, strict=True))
        assert np.allclose([evaluated(out, name, **values) for name in ("u0", "u1")], policy.act(x), atol=1e-3)


def test_a_video_is_the_controlled_episode(run, drawn, cli):
    assert cli("plot", run[0], "--output_dir", "figures", "--video", "--paths", 1, "--states", 0)[0] == 0
    with Image.open("figures/video.gif") as video, Image.open("figures/trajectory.gif") as animation:
        assert video.info["duration"] == 100 and video.n_frames > 2 and animation.n_frames > 2
        video.seek(video.n_frames - 1)
        assert video.convert("L").getpixel((0, 0)) == pytest.approx(200, abs=20)


def test_what_cannot_render_is_told_so(cli):
    for env_id in ("LinearSystem-v0", "systems:Upright-v0"):
        assert (
            cli("lqr", "--env_id", env_id, "--total_timesteps", 1, "--eval_episodes", 0, "--run_dir", env_id[:3])[0]
            == 0
        )
        status, _, err = cli("plot", env_id[:3], "--video")
        assert status == 2 and "render" in err and not Path(env_id[:3], "figures").exists()


def test_letters_that_no_font_has_are_pointed_out():
    assert style.literal("θ in °C") == "θ in °C"
    with pytest.warns(KoopmanWarning, match="font lacks \U00013000"):
        assert style.literal("T \U00013000") == "T <13000>"
