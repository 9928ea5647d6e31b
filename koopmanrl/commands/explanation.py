"""The sections that `koopmanrl explain` prints, and those of them that are about the tensor."""

import json
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from koopmanrl.commands.explain_law import WIDEST, Local, control_law, linear_dynamics
from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.explain_value import value_sections
from koopmanrl.commands.formulas import Basis, Formula, Style, eigenvalue_table, is_learnt, typeset
from koopmanrl.commands.subject import Subject, read_subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.core.errors import DivergedError, InputError, warn
from koopmanrl.core.fields import checked, fields_of
from koopmanrl.core.seeds import stream
from koopmanrl.core.settings import EnvironmentSettings
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import env_of
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, variable

_THRESHOLD = 1e-4
_PATHS, _STEPS = 40, 50  # of the random paths on which terms are sized
_EIGENVALUES = 10


def explanation(place: str, settings: ExplainSettings) -> Iterator[str]:
    subject = read_subject(place)
    tensor, value = subject.tensor, subject.policy and subject.policy.value
    if tensor is None and value is None:
        raise InputError(f"{place} has no tensor and no value function to explain: its policy is a network alone.")
    m = subject.sizes[1]
    if settings.action is not None and tensor is None:
        raise InputError(f"--action chooses where a tensor's eigenvalues are taken, and {place} has no tensor.")
    if settings.action is not None and len(settings.action) != m:
        raise InputError(f"--action needs {m} number{'s' * (m > 1)}, one for each action, not {len(settings.action)}.")
    with ExitStack() as stack:
        simulator = _simulator(subject, stack)
        x, u, sized = _typical_points(subject, simulator)
        threshold = _THRESHOLD * sized if settings.threshold is None else settings.threshold
        style = Style(threshold, settings.digits, settings.all_terms)
        dt = (simulator.dt if simulator else getattr(subject.model, "dt", None)) if tensor else None
        if tensor is not None:
            dt = tensor.generator_dt or (tensor.stride * (dt or 1) if tensor.stride > 1 else dt)
        local = Local.of(subject, simulator, x, u)
        if settings.json:
            yield json.dumps(local.as_json(dt))
            return
        if tensor is not None:
            yield from _of_the_tensor(subject, tensor, local, x, u, dt, style, settings)
        if local.policy is not None:
            yield control_law(subject, local, simulator, settings.all_terms, settings.latex)
        if value is not None:
            yield from value_sections(subject, simulator, x, style, settings)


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
        env = stack.enter_context(env_of(making, settings.get("dt")))
        simulator = Simulator(env)
        if (simulator.state_size, simulator.action_size) != subject.sizes:
            raise InputError(f"{settings['env_id']} has other numbers of states and actions than were learnt.")
    except InputError as error:
        warn(f"{error} What needs the environment is left out.")
        return None
    return simulator


def _typical_points(subject: Subject, simulator: Simulator | None) -> tuple[Array, Array, bool]:
    """States and actions by which to judge the size of a term, and whether they are more than a guess."""
    rng, (n, m), tensor = stream(0, "explain"), subject.sizes, subject.tensor
    if simulator is not None:
        try:
            data = simulator.random_paths(_PATHS, min(_STEPS, simulator.episode_steps), rng)
            return data.x, data.u, True
        except DivergedError:
            pass

    def around(dictionary: Dictionary, size: int) -> tuple[Array, bool]:
        scaled = [part for part in dictionary.joined_parts() if getattr(part, "scale", None) is not None]
        units = (scaled[0] if scaled else dictionary).input_units(size)
        return units.undo(rng.standard_normal((_PATHS * _STEPS, size))), bool(scaled)

    if tensor is None:
        assert subject.policy is not None and subject.policy.value is not None
        x, sized = around(subject.policy.value.dictionary, n)
        return x, np.zeros((len(x), m)), sized
    (x, states_sized), (u, actions_sized) = around(tensor.state_dictionary, n), around(tensor.action_dictionary, m)
    # A state and its delayed copies move together, which points drawn coordinate by coordinate do not show.
    return x, u, states_sized and actions_sized and getattr(subject.model, "history", 1) == 1


def _of_the_tensor(
    subject: Subject,
    tensor: KoopmanTensor,
    local: Local,
    x: Array,
    u: Array,
    dt: float | None,
    style: Style,
    settings: ExplainSettings,
) -> Iterator[str]:
    """Its formulas and its spectrum or, where the formulas would be too long, its linearisation."""
    step = "one step" if dt in (None, 1) else f"one step of {dt:g}"
    title = (
        f"the expected state after {step}" if tensor.generator_dt is None else f"the generator, from steps of {dt:g}"
    )
    heading = f"Dynamics: {title}\n  by {tensor!r}\n\n"
    spectrum = _spectrum(tensor, np.array(settings.action or [0.0] * subject.sizes[1]), dt, settings.all_terms)
    measured = len(subject.model.state_names) if subject.model else subject.sizes[0]
    written = None
    if style.all_terms or local.a is None or not (is_learnt(tensor.state_dictionary) or measured > WIDEST):
        formulas, definitions = _dynamics(subject, tensor, x, u, style)
        if local.a is None or not style.too_long(formulas):
            written = "\n".join([typeset(formulas, settings.latex), *(definitions if style.all_terms else ())])
    if written is None:
        yield f"{heading}Its formulas are too long to read. --all_terms writes them out."
        yield linear_dynamics(subject, local, dt)
    else:
        yield heading + written
    if written is not None or settings.action is not None:
        yield spectrum


def _dynamics(
    subject: Subject, tensor: KoopmanTensor, x: Array, u: Array, style: Style
) -> tuple[list[Formula], list[str]]:
    """A formula for each measured state, and the definitions of their Gaussians."""
    states, actions = subject.names
    phi, psi = Basis.of(tensor.state_dictionary, states, x, "g"), Basis.of(tensor.action_dictionary, actions, u, "h")
    coefficients = np.einsum("ai,ijz,jb,zc->acb", tensor.decoder, tensor.K, phi.change, psi.change, optimize=True)
    symbols = [of_state.times(of_action) for of_action in psi.symbols for of_state in phi.symbols]
    rms = np.sqrt((psi.values**2).T @ phi.values**2 / len(x)).ravel()
    # It is the change of the state that the terms must explain, however short the step.
    changes = root_mean_square(tensor.predict(x, u) - x) / (tensor.generator_dt or 1)
    formulas = []
    # With delays, the coordinates after the first few only pass their values on.
    for i, name in enumerate(map(variable, states if subject.model is None else subject.model.state_names)):
        left = Symbol(f"{name.text}'", f"{name.latex}'")
        if tensor.generator_dt is not None:
            left = Symbol(f"d{name.text}/dt", rf"\frac{{d {name.latex}}}{{dt}}")
        formulas.append(style.formula(left, coefficients[i].ravel(), symbols, rms, changes[i]))
    return formulas, [*phi.definitions, *psi.definitions]


def _spectrum(tensor: KoopmanTensor, action: Array, dt: float | None, all_terms: bool) -> str:
    with np.errstate(over="ignore", invalid="ignore"):
        operator = tensor.operator(action)
    if not np.isfinite(operator).all():
        raise InputError("K^u overflows at that --action. Choose one within the range of the data.")
    most, at = None if all_terms else _EIGENVALUES, ", ".join(f"{entry:g}" for entry in action)
    listing = eigenvalue_table(np.linalg.eigvals(operator), dt, most, generator=tensor.generator_dt is not None)
    return f"Eigenvalues of K^u at u = {at}, the slowest to decay first\n\n{listing}"
