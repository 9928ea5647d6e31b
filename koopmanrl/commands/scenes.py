"""The episodes that `koopmanrl plot` draws: played in a run's environment, or predicted by its model of the logs."""

import warnings

import numpy as np

from koopmanrl.commands.plot_settings import PlotSettings
from koopmanrl.commands.runs import StoredRun
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import stream
from koopmanrl.data.observations import variable_names
from koopmanrl.data.simulator import Controller, Simulator
from koopmanrl.environments import BENCHMARKS
from koopmanrl.figures.films import Camera
from koopmanrl.figures.scene import Path, Scene
from koopmanrl.figures.style import literal
from koopmanrl.policies.logged import LoggedPolicy, predicted_paths
from koopmanrl.runs.folder import MODEL
from koopmanrl.runs.loading import load_stored
from koopmanrl.training.evaluation import no_control

_PREDICTED_STEPS = 300


def scene_of(run: StoredRun, settings: PlotSettings) -> Scene | None:
    """None where there are no paths to draw, as for a predictive controller from logs."""
    policy = run.policy
    n = policy.state_size
    _check_coordinates(settings, n)
    title = f"{run.label} on {run.settings.place}"
    if run.settings.offline:
        warn(f"{run.folder} was learnt from logged rewards, with no simulator, so it has no paths to draw.")
        return None
    if "env" in run.settings.from_python or (run.settings.logs and not (run.folder / MODEL).exists()):
        warn(f"{run.folder} was given objects in Python that no file holds, so it has no paths to draw.")
        return None
    if run.settings.logs:
        if not isinstance(policy, LoggedPolicy):
            return None
        model = load_stored(run.folder / MODEL)
        steps = settings.steps or _PREDICTED_STEPS
        controlled, uncontrolled = (
            [Path(*path) for path in predicted_paths(policy, model, settings.paths, steps, acting)]
            for acting in (True, False)
        )
        title += ", as its model predicts"
        names = (model.state_names, model.action_names)
        target = vars(run.settings)["target"]
        dt = model.dt
        limits = None
    else:
        with run.simulator(run.settings) as simulator:
            controlled = _played(simulator, policy.controller(), settings.paths, settings.steps)
            uncontrolled = _played(simulator, no_control(policy.low, policy.high), settings.paths, settings.steps)
            names = variable_names(n, len(policy.low), simulator.layout, xyz=run.settings.env_id in BENCHMARKS)
            target = None if simulator.wrapped else simulator.attribute("reference_point")
            dt = simulator.dt
            limits = simulator.state_limits
    states, actions = ([literal(name) for name in group] for group in names)
    target = np.ravel(target).astype(float) if target is not None and np.size(target) == n else None
    chosen = (settings.plane, settings.states)
    scene = Scene(literal(title), policy, controlled, uncontrolled, states, actions, dt or 1.0, target, limits, *chosen)
    return scene if settings.steps else scene.until_settled()


def _length(simulator: Simulator, steps: int | None) -> int:
    return min(steps, simulator.episode_steps) if steps else simulator.episode_steps


def _played(simulator: Simulator, controller: Controller, count: int, steps: int | None) -> list[Path]:
    episodes = (
        simulator.episodes(controller, 1, stream(0, "plot", i), _length(simulator, steps)) for i in range(count)
    )
    return [Path(episode.x, episode.u, episode.cost) for episode in episodes]


def _check_coordinates(settings: PlotSettings, n: int) -> None:
    if (plane := settings.plane) and (len(plane) != 2 or max(plane) >= n or (plane[0] == plane[1] and n > 1)):
        raise InputError(f"plane must be two different coordinates from 0 to {n - 1}, not {' '.join(map(str, plane))}.")
    if settings.states and max(settings.states) >= n:
        raise InputError(f"states are counted from 0 to {n - 1}, so there is no {max(settings.states)}.")


def filmed(run: StoredRun, steps: int | None) -> Camera:
    """The first controlled episode of the figures."""
    settings = run.settings
    refusal = f"--video needs an environment that can render, and {settings.source}"
    if settings.logs or settings.env_id in BENCHMARKS or "env" in settings.from_python:
        raise InputError(f"{refusal} {'was made in Python' if 'env' in settings.from_python else 'cannot'}.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # which is said below
        with run.simulator(settings, render_mode="rgb_array") as simulator:
            if "rgb_array" not in simulator.env.metadata.get("render_modes", ()):
                raise InputError(f"{refusal} does not list 'rgb_array' in its metadata['render_modes'].")
            camera = Camera(simulator.env, _length(simulator, steps))
            _played(simulator, camera.filming(run.policy.controller()), 1, steps)
    return camera
