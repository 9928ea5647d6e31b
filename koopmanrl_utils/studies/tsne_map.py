"""From tensors to points in the plane, and how well the points separate."""

from collections.abc import Sequence

import numpy as np

from koopmanrl.core.arrays import Array
from koopmanrl.core.errors import InputError
from koopmanrl.core.seeds import stream
from koopmanrl.core.threads import threads
from koopmanrl.koopman_tensor import Monomials
from koopmanrl.koopman_tensor.dictionaries.algebra import monomial_terms
from koopmanrl_utils.studies.study import Row
from koopmanrl_utils.studies.tsne_tensors import TensorSet

_NEIGHBOURS = 10
_LEAST_TENSORS = 4
_ROUNDING = 1e-9  # tensors that differ by less than this share of their norm are the same
_START_SPREAD = 1e-4  # of the first coordinate, as in scikit-learn's own PCA start
_JITTER = 1e-6  # Barnes–Hut overlooks points that coincide, and then blows the rest of the map apart
_ANGLE = 0.8  # of Barnes–Hut: the quick end of the range in which scikit-learn finds the map insensitive to it
_MAX_NUMBERS = 200_000_000  # 1.6 GB of float64


def common_vectors(sets: Sequence[TensorSet], units: str) -> Array:
    """All tensors in the monomials of the most variables and the largest orders, flattened: (tensors, entries)."""
    records = [record for part in sets for record in part.records]
    states = max(len(part.state_bounds) for part in sets), max(record["state_order"] for record in records)
    actions = max(len(part.action_bounds) for part in sets), max(record["action_order"] for record in records)
    size, depth = (Monomials(order).size(variables) for variables, order in (states, actions))
    if len(records) * size * size * depth > _MAX_NUMBERS:
        raise InputError(
            f"{len(records)} tensors would not fit in memory in their common basis, of {states[0]} states at order "
            f"{states[1]} and {actions[0]} actions at order {actions[1]}. Leave out the tensor with the most of either."
        )
    vectors = np.zeros((len(records), size, size, depth))
    entries = ((part, *pair) for part in sets for pair in zip(part.tensors, part.records, strict=True))
    for vector, (part, tensor, record) in zip(vectors, entries, strict=True):
        phi, psi = Monomials(record["state_order"]), Monomials(record["action_order"])
        if units == "box":
            largest = phi(part.state_bounds)
            tensor = tensor * (largest / largest[:, None])[:, :, None] * psi(part.action_bounds)
        rows = _places(len(part.state_bounds), phi.order, *states)
        vector[np.ix_(rows, rows, _places(len(part.action_bounds), psi.order, *actions))] = tensor
    return vectors.reshape(len(vectors), -1)


def _places(variables: int, order: int, all_variables: int, largest_order: int) -> list[int]:
    position = {term: index for index, term in enumerate(monomial_terms(all_variables, largest_order))}
    return [position[term] for term in monomial_terms(variables, order)]


def check_count(tensors: int, perplexity: float) -> None:
    if tensors < _LEAST_TENSORS:
        raise InputError(f"t-SNE needs at least {_LEAST_TENSORS} tensors, and there are {tensors}.")
    if perplexity >= tensors:
        raise InputError(
            f"perplexity must be less than the number of tensors, {tensors}, not {perplexity:g}. "
            f"Try --perplexity {min(30, tensors // 3)}."
        )


def embed(vectors: Array, perplexity: float, seed: int) -> Array:
    """(tensors, entries) -> (tensors, 2). Tensors that differ by rounding alone are copies, and share one point."""
    from scipy.spatial.distance import pdist, squareform
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    check_count(len(vectors), perplexity)
    with threads(1):
        vectors = np.ascontiguousarray(vectors[:, vectors.any(axis=0)]) / (np.abs(vectors).max() or 1)
        distances = squareform(pdist(vectors))
        same = distances <= _ROUNDING * np.linalg.norm(vectors, axis=1, keepdims=True)
        first_copy = same.argmax(axis=1)
        if not first_copy.any():
            raise InputError(f"all {len(vectors)} tensors are identical up to rounding, so there is nothing to map.")
        two_or_more_columns = np.pad(vectors, ((0, 0), (0, 1)))
        start = PCA(2, svd_solver="randomized", random_state=seed).fit_transform(two_or_more_columns)[first_copy]
        start *= _START_SPREAD / start[:, 0].std()
        start += stream(seed, "jitter").normal(0, _JITTER, start.shape)
        # Copies keep their weight, and are exactly 0 apart, so that rounding does not pick their neighbours.
        tsne = TSNE(perplexity=perplexity, metric="precomputed", init=start, angle=_ANGLE, random_state=seed)
        points = tsne.fit_transform(distances[np.ix_(first_copy, first_copy)]).astype(np.float64)
    # t-SNE repels every pair of points, and so spreads even copies over a patch. They belong at its middle.
    return np.array([np.median(points[first_copy == first], axis=0) for first in first_copy])


def separation(points: Array, rows: Sequence[Row]) -> list[Row]:
    """On the map: the silhouette, and the share of each point's ten nearest neighbours that are of its own group."""
    from scipy.spatial.distance import cdist
    from sklearn.metrics import silhouette_score

    distances = cdist(points, points)
    others = distances + np.diag(np.full(len(points), np.inf))
    neighbours = np.argsort(others, axis=1, kind="stable")[:, : min(_NEIGHBOURS, len(points) - 1)]
    result = []
    for key in ("benchmark", "state_order", "action_order"):
        labels = np.array([row[key] for row in rows])
        row: Row = {"grouped_by": key, "tensors": len(points), "silhouette": None, "purity": None}
        if 1 < len(set(labels)) < len(labels):
            row["silhouette"] = float(silhouette_score(distances, labels, metric="precomputed"))
            row["purity"] = float(np.mean(labels[neighbours] == labels[:, None]))
        result.append(row)
    return result


def nearest(vectors: Array, rows: Sequence[Row], count: int) -> list[Row]:
    """For each tensor after the first `count`, the nearest of those: before the embedding, which distorts distance."""
    result = []
    for vector, row in zip(vectors[count:], rows[count:], strict=True):
        distances = np.linalg.norm(vectors[:count] - vector, axis=1)
        best = int(distances.argmin())
        result.append(
            {"tensor": row["benchmark"], "x-val": row["x-val"], "y-val": row["y-val"]}
            | {"nearest_benchmark": rows[best]["benchmark"], "nearest_index": rows[best]["index"]}
            | {"relative_distance": float(distances[best] / np.linalg.norm(vectors[best]))}
        )
    return result
