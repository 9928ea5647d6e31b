"""Fit a Koopman tensor to uniformly random paths of an environment, report its held-out error, and save it."""

from dataclasses import asdict, dataclass, replace

from koopmanrl.agents.settings import TensorSettings
from koopmanrl.core.errors import InputError, warn
from koopmanrl.core.fields import setting
from koopmanrl.core.files import write_json
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import MAX_SEED, AgentSettings, EnvironmentSettings
from koopmanrl.core.signals import unbroken
from koopmanrl.core.storage import FORMAT_VERSION
from koopmanrl.core.threads import threads
from koopmanrl.environments.making import env_of, full_id
from koopmanrl.runs.cli import Parser, command_line, note_driver, settings_from
from koopmanrl.runs.display import table
from koopmanrl.runs.folder import SUMMARY, TENSOR, claimed, require_free


@dataclass(frozen=True)
class GenerateSettings(TensorSettings, EnvironmentSettings):
    seed: int = setting(1, "fixes the data", least=0, most=MAX_SEED)
    dt: float | None = setting(None, "the time step of a continuous system (auto: its own)", above=0)
    generator: bool = setting(False, "fit the generator, dφ/dt, in place of the next features")
    gaussians: int = setting(0, "Gaussians to add to the state monomials", least=0)
    fourier_order: int = setting(0, "harmonics of each state to add to them", least=0)
    threads: int = setting(1, "size of every numerical thread pool", least=1, most=256)


def main(argv: list[str]) -> None:
    parser = Parser("generate_tensor", __doc__)
    parser.add_argument("--run_dir", "--output_dir", metavar="DIR", help="a new or empty folder [under runs/TENSOR]")
    parser.add_settings(GenerateSettings)
    given = parser.read(argv)
    run_dir = given.pop("run_dir")
    settings = settings_from(GenerateSettings, given)
    system_seed = settings.seed if settings.system_seed is None else settings.system_seed
    settings = replace(settings, env_id=full_id(settings.env_id), system_seed=system_seed)
    if run_dir is not None:
        require_free(run_dir)
    note_driver(settings.lstsq_driver)

    from koopmanrl.data.simulator import Simulator
    from koopmanrl.koopman_tensor import Dictionary, Fourier, Gaussians
    from koopmanrl.koopman_tensor.measures import one_step_errors
    from koopmanrl.training.identification import identification_data, new_tensor, published_dictionaries

    with threads(settings.threads), env_of(settings, settings.dt) as env:
        simulator = Simulator(env)
        phi: Dictionary
        phi, psi = published_dictionaries(settings, simulator)
        if settings.gaussians:
            phi += Gaussians(settings.gaussians)
        if settings.fourier_order:
            phi += Fourier(settings.fourier_order)
        data = identification_data(settings, simulator, settings.seed)
        tensor = new_tensor(settings, phi, psi, simulator.dt if settings.generator else None)
        tensor = tensor.fit(data.x, data.u, data.x_next)
        paths = min(max(2, settings.num_paths // 4), 100)
        held_out = simulator.random_paths(paths, settings.num_steps_per_path, stream(settings.seed, "held out"))
        errors = one_step_errors(tensor, held_out, simulator.system)
        if remark := simulator.screen.remark():
            warn(remark)
    if not all(error < float("inf") for error in errors.values()):
        raise InputError("the features overflow on held-out paths. Lower state_order.")

    names = AgentSettings(seed=settings.seed, exp_name="tensor")
    with unbroken(), claimed(run_dir, "tensor", names, settings.env_id) as folder:
        tensor.save(folder / TENSOR)
        summary = {"format_version": FORMAT_VERSION, "settings": asdict(settings), "one_step_error": errors}
        write_json(folder / SUMMARY, summary)
    print(f"{tensor!r} of shape {tensor.K.shape}, from {len(data):,} transitions of {settings.env_id}\n")
    rows = [(name, f"{errors[name]:.3g}", f"{errors[f'{name}_no_change']:.3g}") for name in ("features", "state")]
    print(table(("held-out one-step error", "tensor", "no change"), rows))
    print(f"\nSaved in {folder}. Next:\n  {command_line('explain', folder)}")
    print(f"  in Python: koopmanrl.load({str(folder)!r})")
