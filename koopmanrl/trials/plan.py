"""The numbers of a run by trials."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Plan:
    """How the budget is spent. Shares are of `total_timesteps`."""

    wandering: float = 0.1  # the share of random actions
    rounds: int = 40  # a round takes at least this part of the budget...
    round_steps: tuple[int, int] = (100, 2000)  # ...within these
    # Long episodes would leave few rounds, so for this share they are cut to so many steps, unless some terminate.
    cutting: float = 0.4
    cut_steps: int = 250
    racing: float = 0.8  # up to this share, such a path goes on past each cut only if it leads the champion's...
    lead: float = 0.1  # ...by this part of its cost
    noise: tuple[float, float] = (0.3, 0.03)  # on the actions, over their half range, at the start and at the end
    quiet: float = 0.25  # every other round has this share of it, since noise may topple a sound policy
    endings: int = 4  # where only terminations show the goal, novelty is sought until there are so many
    horizon: tuple[float, float] = (0.2, 0.5)  # of the discount, in episodes, without terminations and with them...
    shortest_horizon: int = 25  # ...and at least so many steps
    least_work: int = 4000  # a smaller budget is given as many updates as this one
    # Of the linear search, for each update of the networks, without terminations and with them. Without them, a
    # longer search gave worse laws on real episodes.
    generations: tuple[float, float] = (0.1, 0.2)
    patience: float = 0.25  # a linear law that has not been picked for this share gets a fifth of its generations
    judged_starts: int = 24
    lost: float = 1e-4  # of the variance, by the leading directions of many states...
    most_directions: int = 48  # ...if they are not too many


PLAN = Plan()
