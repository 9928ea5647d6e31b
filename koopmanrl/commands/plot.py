"""Draw learning curves and, for each run, controlled beside uncontrolled trajectories, the actions, the value and
the policy on a plane, and an animation. For `mpc`, its predicted responses and its margins."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from koopmanrl.commands.plot_settings import PlotSettings
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.files import make_folder
from koopmanrl.core.threads import threads
from koopmanrl.runs.cli import Parser, settings_from
from koopmanrl.runs.folder import stored_returns, stored_summary

if TYPE_CHECKING:
    from koopmanrl.commands.runs import StoredRun
    from koopmanrl.figures.learning_curves import Curve


def main(argv: list[str]) -> None:
    parser = Parser("plot", __doc__)
    parser.add_positional("run_dirs", "run folders", many=True)
    parser.add_settings(PlotSettings)
    given = parser.read(argv)
    folders, settings = given.pop("run_dirs"), settings_from(PlotSettings, given)

    from koopmanrl.commands.runs import StoredRun
    from koopmanrl.commands.scenes import filmed, scene_of

    runs = [StoredRun.open(folder) for folder in dict.fromkeys(folders)]
    with threads(1), np.errstate(all="ignore"):
        cameras = [filmed(run, settings.steps) if settings.video else None for run in runs]
        curves, scenes = [_curve(run) for run in runs], [scene_of(run, settings) for run in runs]

        from koopmanrl.figures.films import animate
        from koopmanrl.figures.laws import draw_value_and_policy
        from koopmanrl.figures.learning_curves import draw_learning_curves
        from koopmanrl.figures.paths import draw_actions, draw_trajectories
        from koopmanrl.policies.predictive.policy import PredictivePolicy

        def files(folder: Path, name: str) -> list[Path]:
            return [make_folder(folder) / f"{name}.{kind}" for kind in settings.format]

        top, written = Path(settings.output_dir) if settings.output_dir else None, []
        if curves := [curve for curve in curves if len(curve.returns)]:
            written += files(top or runs[0].folder / "figures", "learning_curves")
            draw_learning_curves(curves, written)
        for number, (run, scene, camera) in enumerate(zip(runs, scenes, cameras, strict=True), 1):
            own = top / f"{number}-{run.folder.resolve().name}" if top and len(runs) > 1 else top
            folder = own or run.folder / "figures"
            if predictive := isinstance(run.policy, PredictivePolicy):
                drawn = {name: files(folder, name) for name in ("response", "step_responses", "margins")}
                written += [file for each in drawn.values() for file in each]
                _draw_predictive(run, drawn)
            if scene is None:
                continue
            figures = {"trajectories": draw_trajectories, "actions": draw_actions}
            if not predictive:  # its action is no function of the state alone
                figures["value_and_policy"] = draw_value_and_policy
            for name, draw in figures.items():
                draw(scene, files(folder, name))
                written += files(folder, name)
            if settings.gif:
                written.append(folder / "trajectory.gif")
                animate(scene, written[-1])
            if camera:
                written.append(folder / "video.gif")
                camera.save(written[-1])
    if not written:
        raise InputError("there is nothing to draw.")
    print("Wrote", *written, sep="\n  ")


def _draw_predictive(run: StoredRun, files: dict[str, list[Path]]) -> None:
    from koopmanrl.commands.findings import margins_in_words
    from koopmanrl.figures.responses import draw_response
    from koopmanrl.figures.sign_off import draw_margins, draw_step_responses
    from koopmanrl.mpc.response import predicted_response
    from koopmanrl.mpc.sign_off import SignOff
    from koopmanrl.policies.predictive.policy import PredictivePolicy

    policy = run.policy
    assert isinstance(policy, PredictivePolicy)
    response, title = predicted_response(policy), f"{run.label} on {run.settings.place}, as its model predicts"
    draw_response(policy, response.rows, response.targets, response.load, response.loaded, title, files["response"])
    sign_off, actions = SignOff.of(policy), policy.names[policy.state_size :][: len(policy.low)]
    draw_step_responses(sign_off.responses, sign_off.steady_gains, policy.names, title, files["step_responses"])
    title = "\n".join([title, *margins_in_words(sign_off.facts(policy.names)["margins"], len(policy.low))])
    draw_margins(sign_off.frequencies, sign_off.loop_gains, actions, title, files["margins"])


def _curve(run: StoredRun) -> Curve:
    from koopmanrl.figures.learning_curves import Curve

    settings, returns = run.settings, stored_returns(run.folder)
    if not len(returns) and not settings.logs:
        warn(f"{run.folder} has no learning curve, since it finished no episode.")
    monitored = "imagined" in (vars(settings).get("critic"), vars(settings).get("backup")) or run.algorithm == "mpc"
    summary = stored_summary(run.folder) or {}
    monitored &= not (summary.get("trial") or summary.get("by_trials"))
    label = run.full_label + (", from one fixed start" if monitored else "")
    return Curve(settings.place, label, returns, settings.system_seed if settings.source == "LinearSystem-v0" else None)
