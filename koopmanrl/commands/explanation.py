"""The sections that `koopmanrl explain` prints, and those of them that are about the tensor."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from koopmanrl.commands.explain_linear import WIDEST, Linearisation, control_law, linear_dynamics
from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.explain_value import value_sections
from koopmanrl.commands.formulas import Basis, Formula, eigenvalue_table, is_learnt, too_long, typeset
from koopmanrl.commands.subject import Subject, idle_action, read_subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.core.errors import DivergedError, InputError, warn
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import EnvironmentSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import env_of
from koopmanrl.koopman_tensor import Dictionary, Indicators, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, variable

_THRESHOLD = 1e-4
_PATHS = 40  # random ones, on which terms are sized
_STEPS = 50
_EIGENVALUES = 10


def explanation(place: str, settings: ExplainSettings) -> Iterator[str]:
    if settings.json and settings.spectrum:
        raise InputError("give --json or --spectrum, not both. The spectrum's numbers are in spectrum.csv.")
    subject = read_subject(place)
    tensor = subject.tensor
    value = subject.policy and subject.policy.value
    if tensor is None and value is None:
        raise InputError(f"{place} has no tensor and no value function to explain.")
    if settings.action is not None:
        if tensor is None:
            raise InputError(f"--action chooses where a tensor's eigenvalues are taken, and {place} has no tensor.")
        if len(settings.action) != (m := tensor.action_size):
            raise InputError(
                f"--action needs {m} number{'s' * (m > 1)}, one for each action, not {len(settings.action)}."
            )
    with ExitStack() as stack:
        simulator = _simulator(subject, stack)
        x, u, sized = _typical_points(subject, simulator)
        if settings.threshold is None and sized:
            settings = replace(settings, threshold=_THRESHOLD)
        dt = None
        if tensor:
            dt = simulator.dt if simulator else getattr(subject.model, "dt", None)
            dt = tensor.generator_dt or (tensor.stride * (dt or 1) if tensor.stride > 1 else dt)
        if settings.spectrum:
            from koopmanrl.commands.explain_spectrum import spectrum_section

            yield spectrum_section(Path(place), subject, simulator, dt, settings)
            return
        linear = Linearisation.of(subject, simulator, x, u)
        if settings.json:
            yield json.dumps(linear.as_json(dt))
            return
        if tensor:
            yield from _of_the_tensor(subject, tensor, linear, x, u, dt, settings)
        if linear.feedback:
            yield control_law(linear.feedback, linear, simulator, settings)
        if value:
            yield from value_sections(value, subject, simulator, x, settings)


def _simulator(subject: Subject, stack: ExitStack) -> Simulator | None:
    """The environment that the folder names, if it can be made. What was learnt from logs has none."""
    settings = subject.settings
    if subject.model is not None or settings.get("data") or not isinstance(settings.get("env_id"), str):
        return None
    try:
        if "env" in settings.get("from_python", ()):
            raise InputError("the run's environment was made in Python.")
        names = fields_of(EnvironmentSettings).keys() & settings.keys()
        making = EnvironmentSettings(**checked(EnvironmentSettings, {name: settings[name] for name in names}))
        simulator = Simulator(stack.enter_context(env_of(making, settings.get("dt"))))
        if (simulator.state_size, simulator.action_size) != subject.observed_sizes:
            raise InputError(f"{settings['env_id']} has other numbers of states and actions than were learnt.")
    except InputError as error:
        warn(f"{error} What needs the environment is left out.")
        return None
    return simulator


def _typical_points(subject: Subject, simulator: Simulator | None) -> tuple[Array, Array, bool]:
    """States and actions by which to judge the size of a term, and whether they are more than a guess."""
    rng = stream(0, "explain")
    if simulator is not None:
        with suppress(DivergedError):
            data = subject.delayed(simulator.random_paths(_PATHS, min(_STEPS, simulator.episode_steps), rng))
            return data.x, data.u, True

    def around(dictionary: Dictionary, size: int) -> tuple[Array, bool]:
        scaled = [part for part in dictionary.joined_parts() if getattr(part, "scale", None) is not None]
        units = (scaled[0] if scaled else dictionary).input_units(size)
        return units.undo(rng.standard_normal((_PATHS * _STEPS, size))), bool(scaled)

    n, m = subject.sizes
    if (tensor := subject.tensor) is None:
        assert subject.policy and subject.policy.value
        x, sized = around(subject.policy.value.dictionary, n)
        return x, np.zeros((len(x), m)), sized
    x, states_sized = around(tensor.state_dictionary, n)
    u, actions_sized = around(tensor.action_dictionary, m)
    if isinstance(choices := tensor.action_dictionary, Indicators):
        u = np.floor(rng.uniform(choices.low, choices.high + 1, u.shape))
    # A state and its delayed copies move together, which points drawn coordinate by coordinate do not show.
    return x, u, states_sized and actions_sized and getattr(subject.model, "delays", 1) == 1


def _of_the_tensor(
    subject: Subject,
    tensor: KoopmanTensor,
    linear: Linearisation,
    x: Array,
    u: Array,
    dt: float | None,
    settings: ExplainSettings,
) -> Iterator[str]:
    """Its formulas and its spectrum or, where the formulas would be too long, its linearisation."""
    if tensor.generator_dt:
        title = f"the generator, from steps of {dt:g}"
    else:
        title = "the expected state after one step" + ("" if dt in (None, 1) else f" of {dt:g}")
    heading = f"Dynamics: {title}\n  by {tensor!r}\n\n"
    spectrum = _spectrum(tensor, dt, settings)  # first, since it may refuse --action
    measured = subject.names[0] if not subject.model or subject.model.latent_states else subject.model.state_names
    whole = settings.all_terms or linear.a is None
    if whole or not (is_learnt(tensor.state_dictionary) or len(measured) > WIDEST):
        formulas, definitions = _dynamics(subject, tensor, measured, x, u, settings)
        if whole or not too_long(formulas):
            yield heading + "\n".join([typeset(formulas, settings.latex), *(definitions if settings.all_terms else ())])
            yield spectrum
            return
    yield f"{heading}Its formulas are too long to read. --all_terms writes them out."
    yield linear_dynamics(linear, dt, closed_loop=tensor.stride == 1)
    if settings.action is not None:
        yield spectrum


def _dynamics(
    subject: Subject, tensor: KoopmanTensor, measured: Sequence[str], x: Array, u: Array, settings: ExplainSettings
) -> tuple[list[Formula], list[str]]:
    """A formula for each measured state, and the definitions of their Gaussians."""
    states, actions = subject.names
    phi = Basis.of(tensor.state_dictionary, states, x, "g")
    psi = Basis.of(tensor.action_dictionary, actions, u, "h")
    coefficients = np.einsum("ai,ijz,jb,zc->acb", tensor.decoder, tensor.K, phi.change, psi.change, optimize=True)
    symbols = [of_state.times(of_action) for of_action in psi.symbols for of_state in phi.symbols]
    rms = np.sqrt((psi.values**2).T @ phi.values**2 / len(x)).ravel()
    # It is the change of the state that the terms must explain, however short the step.
    changes = root_mean_square(tensor.predict(x, u) - x) / (tensor.generator_dt or 1)
    formulas = []
    # With delays, the coordinates after the first few only pass their values on.
    for i, name in enumerate(map(variable, measured)):
        left = Symbol(f"{name.text}'", f"{name.latex}'")
        if tensor.generator_dt:
            left = Symbol(f"d{name.text}/dt", rf"\frac{{d {name.latex}}}{{dt}}")
        formulas.append(Formula.of(left, coefficients[i].ravel(), symbols, rms, changes[i], settings))
    return formulas, [*phi.definitions, *psi.definitions]


def _spectrum(tensor: KoopmanTensor, dt: float | None, settings: ExplainSettings) -> str:
    action = np.array(settings.action or idle_action(tensor))
    with np.errstate(over="ignore", invalid="ignore"):
        operator = tensor.operator(action)
    if not np.isfinite(operator).all():
        raise InputError("K^u overflows at that --action. Choose one within the range of the data.")
    most = None if settings.all_terms else _EIGENVALUES
    at = ", ".join(f"{entry:g}" for entry in action)
    listing = eigenvalue_table(np.linalg.eigvals(operator), dt, most, generator=tensor.generator_dt is not None)
    return f"Eigenvalues of K^u at u = {at}, the slowest to decay first\n\n{listing}"
