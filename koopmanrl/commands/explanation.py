"""The sections that `koopmanrl explain` prints, and those of them that are about the tensor."""

from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.explain_value import value_sections
from koopmanrl.commands.formulas import Basis, Style, typeset
from koopmanrl.commands.subject import Subject, read_subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.core.errors import DivergedError, InputError, warn
from koopmanrl.core.seeds import stream
from koopmanrl.data.simulator import Simulator
from koopmanrl.environments.making import make_env
from koopmanrl.koopman_tensor import Dictionary, KoopmanTensor
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol, variable
from koopmanrl.runs.display import table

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
        if tensor is not None:
            dt = tensor.generator_dt or (simulator.dt if simulator else getattr(subject.model, "dt", None))
            if tensor.stride > 1:
                dt = tensor.stride * (dt or 1)
            spectrum = _spectrum(tensor, np.array(settings.action or [0.0] * m), dt, settings.all_terms)
            yield _dynamics(subject, tensor, x, u, dt, style, settings.latex)
            yield spectrum
        if value is not None:
            yield from value_sections(subject, simulator, x, style, settings)


def _simulator(subject: Subject, stack: ExitStack) -> Simulator | None:
    """The environment that the folder names, if it can be made. What was learnt from logs has none."""
    settings = subject.settings
    if subject.model is not None or settings.get("data") or not isinstance(settings.get("env_id"), str):
        return None
    try:
        env = stack.enter_context(make_env(settings["env_id"], settings.get("system_seed", 1), settings.get("dt")))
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


def _dynamics(
    subject: Subject, tensor: KoopmanTensor, x: Array, u: Array, dt: float | None, style: Style, latex: bool
) -> str:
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
    step = "one step" if dt in (None, 1) else f"one step of {dt:g}"
    title = (
        f"the expected state after {step}" if tensor.generator_dt is None else f"the generator, from steps of {dt:g}"
    )
    lines = [f"Dynamics: {title}", f"  by {tensor!r}", "", typeset(formulas, latex)]
    if style.all_terms:
        lines += [*phi.definitions, *psi.definitions]
    return "\n".join(lines)


def _spectrum(tensor: KoopmanTensor, action: Array, dt: float | None, all_terms: bool) -> str:
    with np.errstate(over="ignore", invalid="ignore"):
        operator = tensor.operator(action)
    if not np.isfinite(operator).all():
        raise InputError("K^u overflows at that --action. Choose one within the range of the data.")
    values = np.linalg.eigvals(operator).astype(complex)
    generator, count = tensor.generator_dt is not None, len(values)
    values = values[values.imag >= 0]  # a conjugate pair takes one row
    values = values[np.argsort(-(values.real if generator else np.abs(values)), kind="stable")]
    shown = values if all_terms else values[:_EIGENVALUES]
    columns = {"eigenvalue": list(map(_complex, shown))}
    if not generator:
        columns["modulus"] = [f"{abs(value):.6g}" for value in shown]
    if not generator and dt is not None and dt != 1:
        columns["rate, log(eigenvalue)/dt"] = [_complex(np.log(value) / dt) if value else "-inf" for value in shown]
    at = ", ".join(f"{entry:g}" for entry in action)
    title = f"Eigenvalues of K^u at u = {at}, the slowest to decay first"
    rest = count - len(shown) - int((shown.imag > 0).sum())
    more = f"\n(--all_terms also lists the other {rest})" if rest else ""
    return f"{title}\n\n{table(list(columns), zip(*columns.values(), strict=True))}{more}"


def _complex(value: complex) -> str:
    real = round(value.real, 12) + 0.0  # the constant feature's rate is zero, not rounding
    return f"{real:.6g}" + (f" +/- {value.imag:.6g}i" if value.imag else "")
