"""The settings that every agent has.

A field's default is the published, untuned behaviour, and what a `config.json` that lacks the field means. It must
never change: better values belong in the `default` preset.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from koopmanrl.core.fields import setting
from koopmanrl.core.keywords import Keywords

PRESETS = ("default", "paper")
MAX_SEED = 2**32 - 1


@dataclass(frozen=True)
class EnvironmentSettings:
    env_id: str = setting("LinearSystem-v0", "a benchmark, any Gymnasium id, or module:Id-v0", what="ID")
    env_kwargs: Keywords = setting(Keywords(), """arguments for gymnasium.make, as in '{"g": 9.81}'""")
    max_episode_steps: int | None = setting(None, "the time limit (auto: the environment's own)", least=1, most=10**9)
    system_seed: int | None = setting(None, "draws the linear system's A (auto: the seed)", least=0, most=MAX_SEED)

    @property
    def variation(self) -> str:
        """As in " (g=9.81, 300 steps)", or nothing for the environment as it is registered."""
        notes = [f"{name}={value}" for name, value in self.env_kwargs.items()]
        if self.max_episode_steps:
            notes.append(f"{self.max_episode_steps:,} steps")
        return f" ({', '.join(notes)})" if notes else ""


@dataclass(frozen=True)
class AgentSettings(EnvironmentSettings):
    preset: str = setting("default", "default: the best we know; paper: the published algorithm", choices=PRESETS)
    seed: int = setting(1, "fixes everything; -1 draws one (42 with torch_deterministic)", least=-1, most=MAX_SEED)
    total_timesteps: int = setting(
        50_000,
        "the most steps to learn from; the published agents identify their tensor from more",
        least=1,
        most=10**9,
    )
    eval_episodes: int | None = setting(
        None,
        "episodes that measure the final policy, and as many without control; with 0 there is no monitoring either "
        "(auto: in proportion to the steps learnt from)",
        least=0,
        most=10**6,
    )
    curve_episodes: int | None = setting(
        None,
        "episodes for each point of the learning curve that `report` draws (auto: 3, at the latest points)",
        least=0,
        most=10**4,
    )
    screen_readings: bool = setting(True, "leave out an isolated observation that is far beyond all others")
    exp_name: str | None = setting(None, "part of the run folder's name (auto: the algorithm)")
    threads: int = setting(1, "size of every numerical thread pool", least=1, most=256)
    cuda: bool = setting(False, "train the networks on the GPU; least squares stays on the CPU")
    torch_deterministic: bool = setting(False, "make CUDA repeat, at some cost in speed; the CPU repeats anyway")
    checkpoint_seconds: float = setting(10.0, "time between checkpoints", least=0)
    start_from: str | None = setting(
        None,
        "a run to go on from: its settings, data, model and policy. total_timesteps then counts the new steps",
        what="RUN_DIR",
    )
    # Not a flag: `koopmanrl.train` notes here what it was given as an object, which no file holds.
    from_python: tuple[str, ...] = setting((), "", choices=("env", "cost", "state_dictionary", "model", "agent"))

    @property
    def logs(self) -> tuple[str, ...]:
        """The logs that stand in for an environment, if any."""
        return ()

    @property
    def offline(self) -> bool:
        """Whether the logs have rewards."""
        return False

    @property
    def source(self) -> str:
        """What the run learns from, by name."""
        return Path(self.logs[0]).name if self.logs else self.env_id

    @property
    def place(self) -> str:
        """The same, with what sets it apart from others of that name."""
        return self.source + (f" and {len(self.logs) - 1} more" if len(self.logs) > 1 else self.variation)


@dataclass(frozen=True)
class ActorSettings(AgentSettings):
    gamma: float | None = setting(0.99, "discount per step (auto: from the episode length)", above=0, most=1)
    policy_lr: float = setting(3e-4, "the actor's learning rate", above=0)
    hidden_size: int = setting(256, "width of the two hidden layers", least=1, most=4096)
    dtype: str = setting("float32", "precision of the networks", choices=("float32", "float64"))


def imagines(settings: Mapping[str, Any]) -> bool:
    """Whether these are the settings of the default SAKC or SKVI, which learn from imagined rollouts."""
    return "imagined" in (settings.get("critic"), settings.get("backup"))


def discount(gamma: float | None, horizon: float) -> float:
    return 1 - 1 / max(horizon, 10) if gamma is None else gamma
