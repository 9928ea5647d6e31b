"""Which columns of a log mean what, and how its rows are read."""

from dataclasses import dataclass, replace

from koopmanrl.core.errors import InputError
from koopmanrl.core.fields import COLUMN, SHEET, setting

NONE = "none"  # as the column of time or of episodes: there is none, so none is looked for


@dataclass(frozen=True)
class LogSettings:
    state: tuple[str, ...] = setting(
        (), "the log's columns that hold the measured state; without a header, from 1", what=COLUMN
    )
    action: tuple[str, ...] = setting(
        (), "its columns that hold the action, applied from that row to the next", what=COLUMN
    )
    episode: str | None = setting(
        None, "its column that names each row's episode (auto: one so named, or an episode a file)", what=COLUMN
    )
    time: str | None = setting(
        None, "its column of time stamps, or none for evenly spaced rows (auto: found)", what=COLUMN
    )
    sheet: tuple[str, ...] = setting(
        (), "of a workbook, by name or from 1; needed if several have these columns. Each is a log", what=SHEET
    )
    skip_rows: int = setting(0, "data rows to drop at the start of each episode", least=0, most=10**9)
    gaps: str = setting(
        "refuse", "at a cell with no number, refuse the log or split the episode", choices=("refuse", "split")
    )
    bad_rows: str = setting("drop", "leave out wild, frozen and doubled rows, or keep them", choices=("drop", "keep"))
    unwrap: bool = setting(True, "unwrap a state that jumps by a whole turn, as an angle does")
    action_timing: str | None = setting(
        None,
        "whether a row's action was applied after its reading or before (auto: found)",
        choices=("after", "before"),
    )
    decimal: str | None = setting(
        None, "the decimal mark of a text log (auto: from its numbers)", choices=("point", "comma")
    )

    @property
    def outcomes(self) -> tuple[str, ...]:
        """The last columns of `action`, if they are a reward and then flags that end an episode."""
        return ()


@dataclass(frozen=True)
class RewardSettings(LogSettings):
    reward: str | None = setting(
        None, "with data: the column of each step's reward, in place of a target (auto: none)", what=COLUMN
    )
    terminated: str | None = setting(
        None, "with a reward: the column that marks a step which ended its episode (auto: none)", what=COLUMN
    )
    truncated: str | None = setting(
        None, "with a reward: the one that marks a step after which time was up (auto: none)", what=COLUMN
    )
    next_state: tuple[str, ...] = setting(
        (), "with a reward: the columns of the state after each step, so that rows may be in any order", what=COLUMN
    )

    @property
    def outcomes(self) -> tuple[str, ...]:
        return tuple(name for name in (self.reward, self.terminated, self.truncated) if name is not None)

    @property
    def with_outcomes(self) -> LogSettings:
        """What came of an action is read as the action is, so that a last row may lack both."""
        return replace(self, action=self.action + self.next_state + self.outcomes) if self.action else self


def column_names(settings: LogSettings) -> list[str]:
    """Every column that is read: states, actions, then the time and the episode where they are given."""
    optional = [name for name in (settings.time, settings.episode) if name not in (None, NONE)]
    return [*settings.state, *settings.action, *optional]


def require_columns(settings: LogSettings) -> None:
    for flag in ("state", "action"):
        if not getattr(settings, flag):
            raise InputError(f"name the log's {flag} columns: --{flag} COLUMN [COLUMN ...].")
    names = column_names(settings)
    for name in names:
        if not name.strip():
            raise InputError("a column's name is empty. Check --state, --action, --time and --episode.")
        if names.count(name) > 1:
            raise InputError(f"the column {name!r} is named twice. Give each column one role.")
