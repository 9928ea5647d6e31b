"""Which figures `koopmanrl plot` draws for a run, and where they go."""

from collections.abc import Callable
from pathlib import Path

from koopmanrl.commands.findings import margins_in_words
from koopmanrl.commands.plot_settings import PlotSettings
from koopmanrl.commands.runs import StoredRun
from koopmanrl.commands.scenes import filmed, scene_of
from koopmanrl.core.errors import warn
from koopmanrl.core.files import make_folder
from koopmanrl.figures.films import animate
from koopmanrl.figures.learning_curves import Curve, draw_learning_curves
from koopmanrl.figures.paths import draw_actions, draw_trajectories
from koopmanrl.figures.responses import draw_response
from koopmanrl.figures.sign_off import draw_margins, draw_step_responses
from koopmanrl.figures.value_and_policy import draw_value_and_policy
from koopmanrl.policies.predictive.policy import PredictivePolicy
from koopmanrl.runs.folder import stored_returns, stored_summary
from koopmanrl.runs.idle import logs_monitoring

Files = Callable[[str], list[Path]]  # from a figure's name to its file in each format


def plot_runs(folders: list[str], settings: PlotSettings) -> list[Path]:
    """Returns the files that were written. Every episode is played first, so a mistake leaves none behind."""
    runs = [StoredRun.open(folder) for folder in dict.fromkeys(folders)]
    cameras = [filmed(run, settings.steps) if settings.video else None for run in runs]
    curves = [curve for curve in map(_curve, runs) if len(curve.returns)]
    scenes = [scene_of(run, settings) for run in runs]
    written: list[Path] = []

    def file(name: str) -> Path:
        written.append(make_folder(folder) / name)
        return written[-1]

    def files(name: str) -> list[Path]:
        return [file(f"{name}.{kind}") for kind in settings.format]

    folder = Path(settings.output_dir or runs[0].folder / "figures")
    if curves:
        draw_learning_curves(curves, files("learning_curves"))
    for number, (run, scene, camera) in enumerate(zip(runs, scenes, cameras, strict=True), 1):
        folder = Path(settings.output_dir or run.folder / "figures")
        if settings.output_dir and len(runs) > 1:
            folder /= f"{number}-{run.folder.resolve().name}"
        if isinstance(run.policy, PredictivePolicy):
            _draw_predictive(run.policy, f"{run.label} on {run.settings.place}, as its model predicts", files)
        if scene is None:
            continue
        draw_trajectories(scene, files("trajectories"))
        draw_actions(scene, files("actions"))
        if not isinstance(run.policy, PredictivePolicy):  # its action is no function of the state alone
            draw_value_and_policy(scene, files("value_and_policy"))
        if settings.gif:
            animate(scene, file("trajectory.gif"))
        if camera:
            camera.save(file("video.gif"))
    return written


def _draw_predictive(policy: PredictivePolicy, title: str, files: Files) -> None:
    from koopmanrl.mpc.response import predicted_response
    from koopmanrl.mpc.sign_off import SignOff

    response = predicted_response(policy)
    draw_response(
        policy, response.rows, response.setpoints, response.disturbance, response.disturbed, title, files("response")
    )
    sign_off = SignOff(policy)
    draw_step_responses(sign_off.responses, sign_off.steady_gains, policy.names, title, files("step_responses"))
    if not sign_off.has_feedback:
        return
    actions = policy.names[policy.state_size :][: len(policy.low)]
    title = "\n".join([title, *margins_in_words(sign_off.facts()["margins"], len(actions))])
    draw_margins(sign_off.frequencies, sign_off.loop_gains, actions, title, files("margins"))


def _curve(run: StoredRun) -> Curve:
    settings = run.settings
    returns = stored_returns(run.folder)
    if not len(returns) and not settings.logs:
        warn(f"{run.folder} has no learning curve, since it finished no episode.")
    label = run.full_label
    if logs_monitoring(run.algorithm, settings, stored_summary(run.folder) or {}):
        label += ", from one fixed start"
    return Curve(settings.place, label, returns, settings.system_seed if settings.source == "LinearSystem-v0" else None)
