"""Draw learning curves and, for each run, controlled beside uncontrolled trajectories, the actions, the value and
the policy on a plane, and an animation. For `mpc`, its response to a step in the target and to a load."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import setting
from koopmanrl.core.files import make_folder
from koopmanrl.core.seeds import stream
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import Parser, settings_from
from koopmanrl.runs.folder import MODEL, stored_returns, stored_summary

if TYPE_CHECKING:
    from koopmanrl.commands.runs import StoredRun
    from koopmanrl.figures.control import Scene
    from koopmanrl.figures.learning_curves import Curve

_WITHOUT_A_LAW = ("trajectories", "actions")  # the figures that need no action as a function of the state


@dataclass(frozen=True)
class PlotSettings:
    output_dir: str | None = setting(None, "where the files go (auto: `figures` in each run's folder)")
    format: tuple[str, ...] = setting(("png",), "one or more kinds of file", choices=("png", "svg", "pdf"))
    plane: tuple[int, ...] | None = setting(None, "two state coordinates, from 0 (auto: the first two)", least=0)
    paths: int = setting(4, "trajectories to draw", least=1, most=50)
    steps: int | None = setting(None, "steps to draw (auto: until the controlled paths have settled)", least=2)
    gif: bool = setting(True, "animate a controlled trajectory")


def main(argv: list[str]) -> None:
    parser = Parser("plot", __doc__)
    parser.add_positional("run_dirs", "run folders", many=True)
    parser.add_settings(PlotSettings)
    given = parser.read(argv)
    folders, settings = given.pop("run_dirs"), settings_from(PlotSettings, given)

    from koopmanrl.commands.runs import StoredRun

    runs = [StoredRun.open(folder) for folder in dict.fromkeys(folders)]
    with threads(1), np.errstate(all="ignore"):
        curves, scenes = [_curve(run) for run in runs], [_scene(run, settings) for run in runs]

        from koopmanrl.figures import control as figures
        from koopmanrl.figures.learning_curves import draw_learning_curves
        from koopmanrl.policies.predictive.policy import PredictivePolicy

        def files(folder: Path, name: str) -> list[Path]:
            return [make_folder(folder) / f"{name}.{kind}" for kind in settings.format]

        top, written = Path(settings.output_dir) if settings.output_dir else None, []
        if curves := [curve for curve in curves if len(curve.returns)]:
            written += files(top or runs[0].folder / "figures", "learning_curves")
            draw_learning_curves(curves, written)
        for number, (run, scene) in enumerate(zip(runs, scenes, strict=True), 1):
            own = top / f"{number}-{run.folder.resolve().name}" if top and len(runs) > 1 else top
            folder = own or run.folder / "figures"
            if predictive := isinstance(run.policy, PredictivePolicy):
                written += files(folder, "response")
                _draw_response(run, files(folder, "response"))
            if scene is None:
                continue
            for name, draw in figures.OF_A_RUN.items():
                if not predictive or name in _WITHOUT_A_LAW:
                    draw(scene, files(folder, name))
                    written += files(folder, name)
            if settings.gif:
                figures.animate(scene, folder / "trajectory.gif")
                written.append(folder / "trajectory.gif")
    print("Wrote", *written, sep="\n  ")


def _draw_response(run: StoredRun, files: list[Path]) -> None:
    from koopmanrl.figures.responses import draw_response
    from koopmanrl.mpc.response import predicted_response
    from koopmanrl.policies.predictive.policy import PredictivePolicy

    policy = run.policy
    assert isinstance(policy, PredictivePolicy)
    response, title = predicted_response(policy), f"{run.label} on {run.settings.source}, as its model predicts"
    draw_response(policy, response.rows, response.targets, response.load, response.loaded, title, files)


def _curve(run: StoredRun) -> Curve:
    from koopmanrl.figures.learning_curves import Curve

    settings, returns = run.settings, stored_returns(run.folder)
    if not len(returns) and not settings.logs:
        warn(f"{run.folder} has no learning curve, since it finished no episode.")
    monitored = "imagined" in (vars(settings).get("critic"), vars(settings).get("backup")) or run.algorithm == "mpc"
    monitored &= not (stored_summary(run.folder) or {}).get("trial")
    label = run.full_label + (", from one fixed start" if monitored else "")
    return Curve(
        settings.source, label, returns, settings.system_seed if settings.source == "LinearSystem-v0" else None
    )


def _scene(run: StoredRun, settings: PlotSettings) -> Scene | None:
    """None for a predictive controller from logs, whose response is all there is to show."""
    from koopmanrl.figures.control import Scene
    from koopmanrl.learning.evaluation import no_control
    from koopmanrl.runs.loading import load_stored
    from koopmanrl.runs.training import simulator_for

    policy, n, m = run.policy, run.policy.state_size, len(run.policy.low)
    plane = settings.plane or (0, min(1, n - 1))
    if len(plane) != 2 or max(plane) >= n or (plane[0] == plane[1] and n > 1):
        raise InputError(f"plane must be two different coordinates from 0 to {n - 1}, not {' '.join(map(str, plane))}.")
    title, limits = f"{run.label} on {run.settings.source}", None
    if run.settings.logs:
        from koopmanrl.policies.logged import LoggedPolicy, predicted_paths

        if not isinstance(policy, LoggedPolicy):
            return None
        model, steps = load_stored(run.folder / MODEL), settings.steps or 300
        paths = [predicted_paths(policy, model, settings.paths, steps, controlled) for controlled in (True, False)]
        names, dt, target = (model.state_names, model.action_names), model.dt, vars(run.settings)["target"]
        title += ", as its model predicts"
    else:
        with simulator_for(run.settings) as simulator:
            run.check_fits(simulator, run.settings.env_id)
            steps = min(settings.steps or simulator.episode_steps, simulator.episode_steps)
            runs = [
                [simulator.episodes(controller, 1, stream(0, "plot", i), steps) for i in range(settings.paths)]
                for controller in (policy.controller(), no_control(policy.low, policy.high))
            ]
            paths = [[(path.x, path.u) for path in group] for group in runs]
            states = "xyz"[:n] if simulator.system else [f"x{i}" for i in range(n)]
            names, dt = (states, ["u"] if m == 1 else [f"u{i}" for i in range(m)]), simulator.dt
            target = None if simulator.wrapped else simulator.attribute("reference_point")
            limits = simulator.state_limits
    return Scene.of(
        title, policy, paths[0], paths[1], names[0], names[1], dt, target, (plane[0], plane[1]), settings.steps, limits
    )
