"""A tensor's eigenvalues in the complex plane, and its leading eigenfunctions over the states."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, LogNorm

from koopmanrl.core.arrays import Array, standardise
from koopmanrl.figures.style import GREY, drawing, guide, literal
from koopmanrl.koopman_tensor.spectrum import Spectrum

_FUNCTIONS = 4
_CROWDED = 0.3  # eigenvalues within this distance of 1, as under a short time step, get a close-up
_VANISHING = 0.05
_EXACT = 1e-8  # of a residual
_CONSTANT = 1e-6  # of an eigenfunction's standard deviation


def draw_spectrum(spectrum: Spectrum, x: Array, names: Sequence[str], generator: bool, path: Path) -> None:
    """The leading ones are those with the least residuals, without the constant, and one of each conjugate pair.

    Those that vanish in a step come last, since they only pass on a delayed value.
    """
    values = spectrum.eigenvalues
    functions = spectrum.eigenfunctions(x)
    residuals = spectrum.residuals.clip(_EXACT)
    ranked = np.argsort(residuals, kind="stable")
    lasting_first = sorted(ranked, key=lambda i: not generator and abs(values[i]) < _VANISHING)
    leading = [i for i in lasting_first if values[i].imag >= 0 and functions[:, i].std() > _CONSTANT][:_FUNCTIONS]
    angles = np.linspace(0, 2 * np.pi, 2000)
    with drawing([path], 3.4) as figure:
        left, right = figure.subfigures(1, 2, squeeze=False)[0]
        plane = left.subplots()
        if generator:
            plane.axvline(0, color=GREY, linewidth=0.6, zorder=0)
        else:
            plane.plot(np.cos(angles), np.sin(angles), color=GREY, linewidth=0.6, zorder=0)
            plane.set_aspect("equal")
        guide(plane, 0)
        shown = ranked[::-1]  # so that the best lie on top
        norm = LogNorm(min(residuals.min(), 0.01), max(residuals.max(), 1))
        dots = plane.scatter(values[shown].real, values[shown].imag, 16, residuals[shown], norm=norm)
        if not generator and np.abs(values - 1).max() < _CROWDED:
            close = plane.inset_axes((0.3, 0.27, 0.48, 0.48))
            close.scatter(values[shown].real, values[shown].imag, 16, residuals[shown], norm=norm)
            close.set(xlim=close.get_xlim(), ylim=close.get_ylim())
            close.plot(np.cos(angles), np.sin(angles), color=GREY, linewidth=0.6, zorder=0)
            close.tick_params(labelsize=6)
        plane.set(title="Eigenvalues", xlabel="real part", ylabel="imaginary part")
        left.colorbar(dots, label="residual", shrink=0.7)

        right.suptitle("Leading eigenfunctions, real parts", fontsize=9)
        panels = right.subplots(2, _FUNCTIONS // 2).ravel()
        for axes, i in zip(panels, leading, strict=False):
            _draw_function(axes, x, functions[:, i].real, names)
            value = f"{values[i].real:.4g}" + (f" ± {values[i].imag:.2g}i" if values[i].imag else "")
            axes.set_title(f"λ = {value}\nresidual {spectrum.residuals[i]:.1g}", fontsize=8)
        for axes in panels[len(leading) :]:
            axes.axis("off")


def _draw_function(axes: Axes, x: Array, values: Array, names: Sequence[str]) -> None:
    """Over the two states that it is most closely related to. Blue is negative, and red positive."""
    if x.shape[1] == 1:
        axes.plot(x, values, ".", markersize=1)
        axes.set_xlabel(literal(names[0]))
        return
    parabolas = (np.vander(column, 3) for column in standardise(x).T)
    unexplained = [np.var(values - each @ np.linalg.lstsq(each, values)[0]) for each in parabolas]
    first, second = np.sort(np.argsort(unexplained, kind="stable")[:2])
    axes.scatter(x[:, first], x[:, second], 2, values, cmap="coolwarm", norm=CenteredNorm(halfrange=2), linewidths=0)
    axes.set(xlabel=literal(names[first]), ylabel=literal(names[second]))
