"""The episodes that `koopmanrl plot` draws: played in a run's environment, or predicted by its model of the logs."""

import warnings
from contextlib import ExitStack

import numpy as np

from koopmanrl.commands.plot_settings import PlotSettings
from koopmanrl.commands.runs import StoredRun
from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.seeds import stream
from koopmanrl.data.observations import variable_names
from koopmanrl.environments import BENCHMARKS
from koopmanrl.figures.films import Camera
from koopmanrl.figures.scene import Path, Scene
from koopmanrl.figures.style import literal
from koopmanrl.policies.logged import LoggedPolicy, predicted_paths
from koopmanrl.runs.folder import MODEL
from koopmanrl.runs.loading import load_stored
from koopmanrl.runs.training import simulator_for
from koopmanrl.training.evaluation import no_control

_PREDICTED_STEPS = 300


def scene_of(run: StoredRun, settings: PlotSettings) -> Scene | None:
    """None where there are no paths to draw, as for a predictive controller from logs."""
    policy, n = run.policy, run.policy.state_size
    _check_coordinates(settings, n)
    title, limits = f"{run.label} on {run.settings.place}", None
    if "env" in run.settings.from_python or (run.settings.logs and not (run.folder / MODEL).exists()):
        warn(f"{run.folder} was given objects in Python that no file holds, so it has no paths to draw.")
        return None
    if run.settings.logs:
        if not isinstance(policy, LoggedPolicy):
            return None
        model, steps = load_stored(run.folder / MODEL), settings.steps or _PREDICTED_STEPS
        paths = [
            [Path(*path) for path in predicted_paths(policy, model, settings.paths, steps, controlled)]
            for controlled in (True, False)
        ]
        names, dt, target = (list(model.state_names), list(model.action_names)), model.dt, vars(run.settings)["target"]
        title += ", as its model predicts"
    else:
        with simulator_for(run.settings) as simulator:
            run.check_fits(simulator, run.settings.env_id)
            steps = min(settings.steps or simulator.episode_steps, simulator.episode_steps)
            played = [
                [simulator.episodes(controller, 1, stream(0, "plot", i), steps) for i in range(settings.paths)]
                for controller in (policy.controller(), no_control(policy.low, policy.high))
            ]
            paths = [[Path(path.x, path.u, path.cost) for path in group] for group in played]
            names = variable_names(n, len(policy.low), simulator.layout, xyz=run.settings.env_id in BENCHMARKS)
            target = None if simulator.wrapped else simulator.attribute("reference_point")
            dt, limits = simulator.dt, simulator.state_limits
    states, actions = ([literal(name) for name in group] for group in names)
    target = np.ravel(target).astype(float) if target is not None and np.size(target) == n else None
    chosen = (settings.plane, settings.states)
    scene = Scene(literal(title), policy, paths[0], paths[1], states, actions, dt or 1.0, target, limits, *chosen)
    return scene if settings.steps else scene.until_settled()


def _check_coordinates(settings: PlotSettings, n: int) -> None:
    if (plane := settings.plane) and (len(plane) != 2 or max(plane) >= n or (plane[0] == plane[1] and n > 1)):
        raise InputError(f"plane must be two different coordinates from 0 to {n - 1}, not {' '.join(map(str, plane))}.")
    if settings.states and max(settings.states) >= n:
        raise InputError(f"states are counted from 0 to {n - 1}, so there is no {max(settings.states)}.")


def filmed(run: StoredRun, steps: int | None) -> Camera:
    """The first controlled episode of the figures."""
    settings, refusal = run.settings, f"--video needs an environment that can render, and {run.settings.source}"
    if settings.logs or settings.env_id in BENCHMARKS or "env" in settings.from_python:
        raise InputError(f"{refusal} {'was made in Python' if 'env' in settings.from_python else 'cannot'}.")
    with warnings.catch_warnings(), ExitStack() as stack:
        warnings.filterwarnings("ignore", ".*not in the possible render_modes")  # which is said below
        simulator = stack.enter_context(simulator_for(settings, render_mode="rgb_array"))
        if "rgb_array" not in simulator.env.metadata.get("render_modes", ()):
            raise InputError(f"{refusal} does not list 'rgb_array' in its metadata['render_modes'].")
        run.check_fits(simulator, settings.env_id)
        steps = min(steps or simulator.episode_steps, simulator.episode_steps)
        camera, controller = Camera(simulator.env, steps), run.policy.controller()

        def act(x: Array, step: int) -> Array:
            camera.look(step)
            return controller(x, step)

        simulator.episodes(act, 1, stream(0, "plot", 0), steps)
    return camera
