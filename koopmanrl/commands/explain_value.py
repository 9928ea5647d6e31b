"""The sections of `koopmanrl explain` that are about a run's value function."""

from collections.abc import Iterator

import numpy as np

from koopmanrl.commands.explain_settings import ExplainSettings
from koopmanrl.commands.formulas import Basis, Formula, is_learnt, too_long, typeset
from koopmanrl.commands.subject import Subject
from koopmanrl.core.arrays import Array, root_mean_square
from koopmanrl.data.simulator import Simulator
from koopmanrl.koopman_tensor.dictionaries.symbols import Symbol
from koopmanrl.policies.base import Value
from koopmanrl.policies.value import ValuePolicy
from koopmanrl.runs.display import progress, table
from koopmanrl.training.evaluation import episode_costs

_HARMLESS = 0.01  # of the cost with all terms


def value_sections(
    value: Value, subject: Subject, simulator: Simulator | None, x: Array, settings: ExplainSettings
) -> Iterator[str]:
    """`x` are typical states, on which terms are sized."""
    policy = subject.policy
    names = subject.names[0]
    yield f"Value function: the cost-to-go, up to a constant\n\n{_written(value, names, x, settings, centred=False)}"
    if not isinstance(policy, ValuePolicy):
        yield "This policy acts without reading the value function, so dropping its terms would not change the cost."
    elif simulator is None:
        yield "There is no environment to simulate, so the cost of dropping terms of the value function is unknown."
    elif settings.costs:
        yield _dropping(policy, simulator, names, x, settings)


def _written(value: Value, names: list[str], x: Array, settings: ExplainSettings, centred: bool) -> str:
    basis = Basis.of(value.dictionary, names, x, "b", centred)
    rms = root_mean_square(basis.values)
    formula = Formula.of(Symbol("V", "V"), value.weights @ basis.change, basis.symbols, rms, value(x).std(), settings)
    if not settings.all_terms and (too_long([formula]) or is_learnt(value.dictionary)):
        return f"  V is a weighted sum of {value.dictionary!r}. --all_terms writes it out."
    definitions = basis.definitions if settings.all_terms and not centred else ()
    return "\n".join([typeset([formula], settings.latex), *definitions])


def _dropping(policy: ValuePolicy, simulator: Simulator, names: list[str], x: Array, settings: ExplainSettings) -> str:
    """Terms are those of the value's own dictionary: dropping expanded ones would move its minimum off the target."""
    value = policy.value
    features = value.dictionary(x)
    sizes = np.abs(value.weights) * features.std(axis=0)
    constant = np.ptp(features, axis=0) == 0
    shares = sorted({0.0, *settings.drop})
    rows: list[tuple[str, int, str, str]] = []
    shortest = None
    with progress("simulating") as update:
        for done, share in enumerate(shares):
            update(done, len(shares), "")
            kept = constant | (sizes >= share * sizes.max())
            count = (kept & ~constant).sum()
            if rows and count == rows[-1][1]:
                continue
            pruned = policy.with_weights(np.where(kept, value.weights, 0.0))
            cost = episode_costs(pruned.controller(), simulator, settings.episodes).mean().item()
            if not share:
                full = cost
            elif cost - full <= _HARMLESS * abs(full):
                shortest = pruned.value
            change = f"{(cost - full) / abs(full):+.2%}" if full and np.isfinite(cost - full) else "-"
            rows.append(
                (f"{share:g}" if share else "none", count, f"{cost:.6g}" if np.isfinite(cost) else "diverged", change)
            )
        update(len(shares), len(shares), "")
    header = ("dropped below (of the largest)", "terms kept", "mean episode cost", "change")
    text = f"Cost of the greedy policy when small terms of the value function are dropped\n\n{table(header, rows)}"
    if shortest:
        formula = _written(shortest, names, x, settings, centred=True)
        text += f"\n\nThe shortest of these that costs at most {_HARMLESS:.0%} more:\n\n{formula}"
    return text
