"""The flags of `koopmanrl explain`."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting


@dataclass(frozen=True)
class ExplainSettings:
    json: bool = setting(False, "print only the control law and the linearised dynamics, as numbers for a program")
    spectrum: bool = setting(False, "give only the eigenvalues, with residuals, and write spectrum.csv and .png")
    latex: bool = setting(False, "print each formula in LaTeX too")
    action: tuple[float, ...] | None = setting(None, "where the eigenvalues of K^u are taken (auto: zero)")
    threshold: float | None = setting(
        None, "hide terms below this share of a formula's typical size (auto: 1e-4 if that size is known)", least=0
    )
    all_terms: bool = setting(False, "write out every term, Gaussian and eigenvalue")
    digits: int | None = setting(None, "significant digits (auto: 5, or more where terms cancel)", least=1, most=17)
    drop: tuple[float, ...] = setting(
        (0.001, 0.01, 0.03, 0.1, 0.3), "try the value without terms below these shares of its largest", least=0, most=1
    )
    costs: bool = setting(True, "simulate what dropping those terms costs")
    episodes: int = setting(20, "episodes for each cost, where the system is not a benchmark", least=1, most=100_000)
