"""The sections of `koopmanrl explain` that are about a run's value function."""

from collections.abc import Iterator

import numpy as np

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.formulas import Basis, Style, is_learnt, typeset
from koopmanrl.commands.subject import Subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol
from koopmanrl.policies.base import Value
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.runs.display import progress, table
from koopmanrl.training.evaluation import episode_costs

_HARMLESS = 1.01  # times the cost with all terms


def value_sections(
    subject: Subject, simulator: Simulator | None, x: Array, style: Style, settings: ExplainSettings
) -> Iterator[str]:
    """`x` are typical states, on which terms are sized."""
    policy, names = subject.policy, subject.names[0]
    assert policy is not None and policy.value is not None
    formula = _written(policy.value, names, x, style, settings.latex, centred=False)
    yield f"Value function: the cost-to-go, up to a constant\n\n{formula}"
    if not isinstance(policy, ValuePolicy):
        yield "This policy acts without reading the value function, so dropping its terms would not change the cost."
    elif simulator is None:
        yield "There is no environment to simulate, so the cost of dropping terms of the value function is unknown."
    elif settings.costs:
        yield _dropping(policy, simulator, names, x, style, settings)


def _written(value: Value, names: list[str], x: Array, style: Style, latex: bool, centred: bool) -> str:
    basis = Basis.of(value.dictionary, names, x, "b", centred)
    coefficients, rms = value.weights @ basis.change, root_mean_square(basis.values)
    formula = style.formula(Symbol("V", "V"), coefficients, basis.symbols, rms, float(value(x).std()))
    if style.too_long([formula]) or (is_learnt(value.dictionary) and not style.all_terms):
        return f"  V is a weighted sum of {value.dictionary!r}. --all_terms writes it out."
    definitions = basis.definitions if style.all_terms and not centred else ()
    return "\n".join([typeset([formula], latex), *definitions])


def _dropping(
    policy: ValuePolicy, simulator: Simulator, names: list[str], x: Array, style: Style, settings: ExplainSettings
) -> str:
    """Terms are those of the value's own dictionary: dropping expanded ones would move its minimum off the target."""
    value = policy.value
    features = value.dictionary(x)
    sizes, constant = np.abs(value.weights) * features.std(axis=0), np.ptp(features, axis=0) == 0
    trials: dict[int, tuple[float, Array, float]] = {}  # by the number of terms kept: the share, weights and cost
    with progress("simulating") as update:
        for done, share in enumerate(shares := sorted({0.0, *settings.drop})):
            update(done, len(shares), "")
            kept = constant | (sizes >= share * sizes.max())
            if (count := int((kept & ~constant).sum())) not in trials:
                weights = np.where(kept, value.weights, 0.0)
                costs = episode_costs(policy.with_weights(weights).controller(), simulator, settings.episodes)
                trials[count] = (share, weights, float(costs.mean()))
        update(len(shares), len(shares), "")
    full = trials[max(trials)][2]

    def change(cost: float) -> str:
        return f"{(cost - full) / abs(full):+.2%}" if full and np.isfinite([cost, full]).all() else "-"

    rows = [
        (f"{share:g}" if share else "none", count, f"{cost:.6g}" if np.isfinite(cost) else "diverged", change(cost))
        for count, (share, _, cost) in trials.items()
    ]
    lines = ["Cost of the greedy policy when small terms of the value function are dropped", ""]
    lines.append(table(("dropped below (of the largest)", "terms kept", "mean episode cost", "change"), rows))
    harmless = [count for count, (_, _, cost) in trials.items() if cost - full <= (_HARMLESS - 1) * abs(full)]
    if harmless and min(harmless) < max(trials):
        shortest = Value(value.dictionary, trials[min(harmless)][1])
        lines += ["", f"The shortest of these that costs at most {_HARMLESS - 1:.0%} more:", ""]
        lines.append(_written(shortest, names, x, style, settings.latex, centred=True))
    return "\n".join(lines)
