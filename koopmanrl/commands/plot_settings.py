"""The flags of `koopmanrl plot`."""

from dataclasses import dataclass

from koopmanrl.core.fields import setting


@dataclass(frozen=True)
class PlotSettings:
    output_dir: str | None = setting(None, "where the files go (auto: `figures` in each run's folder)", what="DIR")
    format: tuple[str, ...] = setting(("png",), "one or more kinds of file", choices=("png", "svg", "pdf"))
    plane: tuple[int, ...] | None = setting(
        None,
        "two states, from 0 (auto: the first two, or of more than three those that move the actions most)",
        least=0,
    )
    states: tuple[int, ...] | None = setting(
        None, "those to draw over time, from 0 (auto: all, and more than 12 as a map)", least=0
    )
    paths: int = setting(4, "trajectories to draw", least=1, most=50)
    steps: int | None = setting(None, "steps to draw (auto: until the controlled paths have settled)", least=2)
    gif: bool = setting(True, "animate a controlled trajectory")
    video: bool = setting(False, "record an episode as the environment renders it, in video.gif")
