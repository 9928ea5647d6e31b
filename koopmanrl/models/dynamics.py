"""One imagined step: the decoded tensor, with noise where the data shows any, kept near the data."""

import numpy as np

from koopmanrl.core.arrays import Array, Standardiser
from koopmanrl.core.compiled import kernel
from koopmanrl.data.transitions import Transitions
from koopmanrl.koopman_tensor import KoopmanTensor, Monomials
from koopmanrl.koopman_tensor.dictionaries import monomial_terms
from koopmanrl.models.lift import Lift
from koopmanrl.models.noise import fit_noise
from koopmanrl.tasks.cost import monomial_coefficients, symmetric_form

_CONSTRAINED = 1e-6  # float32 observations meet a constraint to about 1e-7


class Tape:
    """Room for `steps` imagined steps, and for what their backward pass needs."""

    def __init__(self, dynamics: "Dynamics", steps: int, batch: int, keep: bool) -> None:
        def room(count: int, rows: int) -> Array:
            return np.zeros((count, rows, batch), dynamics.dtype)

        self.states, self.actions = room(steps + 1, dynamics.n), room(steps, dynamics.m)
        self.noise = room(steps, dynamics.n if dynamics.noisy else 0)
        slots = steps if keep else 1
        self.phi, self.psi = room(slots, dynamics.phi.size), room(slots, dynamics.psi.size)
        self.heads = room(slots, len(dynamics.matrix))


class Dynamics:
    """z′ = clamp(z + Σ_k ψ_k(a)·Θ_k·φ(z) + √variance(z)·ε), where ε is a resampled residual."""

    def __init__(
        self, tensor: KoopmanTensor, data: Transitions, states: Standardiser, limits: Array, dtype: np.dtype
    ) -> None:
        self.n, self.m, self.dtype, self._tensor = data.x.shape[1], data.u.shape[1], dtype, tensor
        self.phi, self.psi = Lift(tensor.state_dictionary, self.n, dtype), Lift(tensor.action_dictionary, self.m, dtype)
        self.limits = np.ascontiguousarray(limits, dtype)  # (2, n)
        # The dictionary starts with 1 and z, so those rows of K are the decoded tensor.
        theta = tensor.K[1 : 1 + self.n].transpose(2, 0, 1).copy()
        theta[0, :, 1 : 1 + self.n] -= np.eye(self.n)
        monomials = tensor.state_dictionary.split()[0]
        assert isinstance(monomials, Monomials)
        if monomials.order >= 3:
            pull = _pull_onto_constraints(states(data.x))
            theta[0, :, : pull.shape[1]] += pull
        self._theta, rows = theta, [theta.reshape(-1, self.phi.size)]

        self.noisy, self.floor = False, np.zeros(self.n, dtype)
        if noise := fit_noise(tensor, data, states):
            self.noisy, self.floor, self._residuals = True, noise.floor.astype(dtype), noise.residuals.astype(dtype)
            rows.append(np.pad(noise.coefficients.T, ((0, 0), (0, self.phi.size - len(noise.coefficients)))))
        self.matrix = np.vstack(rows).astype(dtype)

    def increment(self, x: Array, u: Array) -> Array:
        """The expected change of z in float64, for states and actions in their original units, a row each."""
        phi, psi = self._tensor.state_dictionary(x), self._tensor.action_dictionary(u)
        return np.asarray(sum(psi[:, [k]] * (phi @ theta.T) for k, theta in enumerate(self._theta)))

    def draw_noise(self, tape: Tape, rng: np.random.Generator, copies: int = 1) -> None:
        """Fill the tape's noise. Each of the `copies` equal parts of the batch gets the same."""
        if self.noisy:
            steps, _, batch = tape.noise.shape
            picks = rng.integers(len(self._residuals), size=(steps, batch // copies))
            tape.noise[:] = np.tile(self._residuals.take(picks, axis=0).transpose(0, 2, 1), copies)

    def step(self, tape: Tape, t: int) -> None:
        """Fill the state t + 1 from the state and the action t."""
        slot, z = t % len(tape.phi), tape.states[t]
        heads = np.matmul(self.matrix, self.phi(z, tape.phi[slot]), out=tape.heads[slot])
        psi = self.psi(tape.actions[t], tape.psi[slot])
        _advance(z, heads, psi, tape.noise[t], self.floor, self.limits, tape.states[t + 1])

    def backward(self, tape: Tape, t: int, d_z: Array, d_a: Array) -> None:
        """Turn `d_z` from the gradient at the state t + 1 into that at the state t, and add the action's to `d_a`."""
        heads, psi = tape.heads[t], tape.psi[t]
        d_heads, d_psi = np.empty_like(heads), np.zeros(psi.shape, self.dtype)
        _advance_backward(tape.states[t + 1], heads, psi, tape.noise[t], self.floor, self.limits, d_z, d_heads, d_psi)
        self.phi.backward(tape.states[t], tape.phi[t], self.matrix.T @ d_heads, d_z)
        self.psi.backward(tape.actions[t], psi, d_psi, d_a)


def _pull_onto_constraints(z: Array) -> Array:
    """Cubic terms (n, monomials) that lead back to any quadratic constraint g(z) = 0 of the data, as cos² + sin² = 1.

    The data says nothing of states off the constraint, so imagined paths would drift there. The pull is −κ·Σ g·∇g,
    which is zero on the data.
    """
    n, z = z.shape[1], z[:: -(-len(z) // 2000)]
    _, singular, right = np.linalg.svd(Monomials(2)(z), full_matrices=False)
    forms = [symmetric_form(vector, n) for vector in right[singular < _CONSTRAINED * singular[0]]]
    pull = np.zeros((n, Monomials(3).size(n)))
    position = {term: index for index, term in enumerate(monomial_terms(n, 3))}
    steepness = sum((((Monomials(1)(z) @ form[:, 1:]) ** 2).sum(axis=1) * 4 for form in forms), np.zeros(len(z)))
    for form in forms:
        for term, coefficient in zip(monomial_terms(n, 2), monomial_coefficients(form), strict=True):
            for factor, slope in zip(monomial_terms(n, 1), 2 * form[:, 1:], strict=True):
                pull[:, position[tuple(sorted(term + factor))]] -= 0.8 / steepness.max() * coefficient * slope
    return pull


@kernel
def _advance(z: Array, heads: Array, psi: Array, noise: Array, floor: Array, limits: Array, out: Array) -> None:
    n, batch = z.shape
    for i in range(n):
        low, high, least = limits[0, i], limits[1, i], floor[i]
        for b in range(batch):
            out[i, b] = heads[i, b]
        for k in range(1, len(psi)):
            for b in range(batch):
                out[i, b] += heads[k * n + i, b] * psi[k, b]
        if len(noise):
            for b in range(batch):
                out[i, b] += np.sqrt(max(heads[len(psi) * n + i, b], least)) * noise[i, b]
        for b in range(batch):
            value = z[i, b] + out[i, b]
            out[i, b] = low if value < low else high if value > high else value


@kernel
def _advance_backward(
    out: Array,
    heads: Array,
    psi: Array,
    noise: Array,
    floor: Array,
    limits: Array,
    d_z: Array,
    d_heads: Array,
    d_psi: Array,
) -> None:
    n, batch = out.shape
    for i in range(n):
        low, high, least = limits[0, i], limits[1, i], floor[i]
        for b in range(batch):
            d_z[i, b] *= (out[i, b] > low) & (out[i, b] < high)
        for k in range(len(psi)):
            for b in range(batch):
                d_heads[k * n + i, b] = d_z[i, b] * psi[k, b]
                d_psi[k, b] += d_z[i, b] * heads[k * n + i, b]
        if len(noise):
            for b in range(batch):
                variance = heads[len(psi) * n + i, b]
                root = np.sqrt(max(variance, least))
                d_heads[len(psi) * n + i, b] = d_z[i, b] * noise[i, b] * (variance > least) / (root + root)
