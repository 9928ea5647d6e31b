"""Simulated rigs, the log that an engineer would record on one, and the trial that scores a controller.

    write_log(Heater, "heater.csv")
    trial(Heater, lambda y, target: policy.act(y, target=target))["iae"] / trial(Heater, pi_loop(Heater))["iae"]

The two heaters, the PI, the log and the trial are the project's reference material, as it was supplied. Each PI is
tuned by Skogestad's rule.
"""

from collections import deque

import numpy as np


class Heater:
    """A block that radiates heat, a sensor that lags behind it, and a late valve. A step is 5 s."""

    states, actions, delay = ["T"], ["Q"], 3
    rest, steady, low, high = np.array([50.0]), np.array([42.22]), np.array([0.0]), np.array([100.0])
    # The sensor's noise, the reach of the log's targets, its test signal, and the largest move.
    noise, span, dither, rate = 0.1, 15.0, 10.0, 10.0
    kp, ti = np.array([3.7]), np.array([30.0])  # by Skogestad's rule; ti is in steps
    targets, load, hold = [[60], [42], [52], [52]], -15.0, 200

    def __init__(self):
        self.block = self.sensor = 50.0
        self.pipe = deque([self.steady[0]] * self.delay)

    def output(self):
        return np.array([self.sensor])

    def step(self, u, load):
        self.pipe.append(u[0])
        power = self.pipe.popleft() + load - 4
        for _ in range(5):
            loss = (self.block - 23) / 220 + 2e-11 * ((self.block + 273) ** 4 - 296**4)
            self.sensor += (self.block - self.sensor) / 25
            self.block += 0.005 * power - loss


class LateHeater(Heater):
    delay, kp, hold = 24, np.array([0.82]), 300


class FourTanks:
    """Two pumps, each feeding one lower tank and the tank above the other, with the figures of Johansson (2000).

    Only the lower levels are measured, in cm. A step is 5 s, and the load is a leak in the first tank.
    """

    states, actions = ["h1", "h2"], ["v1", "v2"]
    rest, steady, low, high = np.array([12.26, 12.78]), np.array([3.0, 3.0]), np.zeros(2), np.full(2, 8.0)
    noise, span, dither, rate = 0.03, 3.0, 0.8, 1.0
    kp, ti = np.array([0.77, 1.05]), np.array([12.0, 12.0])
    targets, load, hold = [[15, 12.8], [10, 11], [12.5, 14.5], [12.5, 14.5]], -1.5, 150
    areas, outlets = np.array([28, 32, 28, 32]), np.array([0.071, 0.057, 0.071, 0.057])

    def __init__(self):
        self.h = np.array([*self.rest, 1.634, 1.409])

    def output(self):
        return self.h[:2].copy()

    def step(self, u, load):
        a, b = 3.33 * u[0], 3.35 * u[1]
        for _ in range(5):
            out = self.outlets * np.sqrt(1962 * self.h)
            inflow = np.array([0.7 * a + out[2] + load, 0.6 * b + out[3], 0.4 * b, 0.3 * a])
            self.h = np.maximum(self.h + (inflow - out) / self.areas, 0)


class Reactor:
    """A stirred tank with an exothermic reaction, whose jacket sets the conversion, in percent. A step is 3 s.

    The quickest way to a higher conversion passes the limit on the temperature, and a little beyond it the reaction
    runs away. The load warms the feed.
    """

    states, actions = ["T", "conversion"], ["jacket"]
    rest, steady, low, high = np.array([317.74, 7.32]), np.array([295.0]), np.array([275.0]), np.array([315.0])
    noise, span, dither, rate = 0.05, 3.5, 3.0, 2.0
    kp, ti = (
        np.array([1.21]),
        np.array([24.0]),
    )  # the closed loop is slowed until it keeps the limit: 2.4 passes it by 4 K
    targets, load, hold = [[322.87, 10.9], [311.73, 4.44], [322.87, 10.9], [322.87, 10.9]], 3.0, 150
    state_high = (324.0, np.inf)

    def __init__(self):
        self.temperature, self.left = self.rest[0], 1 - self.rest[1] / 100

    def output(self):
        return np.array([self.temperature, 100 * (1 - self.left)])

    def step(self, u, load):
        for _ in range(10):
            reacting = 7.2e10 * np.exp(-8750 / self.temperature) * self.left
            self.left += 0.005 * (1 - self.left - reacting)
            self.temperature += 0.005 * (
                350 + load - self.temperature + 209.2 * reacting + 2.092 * (u[0] - self.temperature)
            )


class Valve:
    """An equal-percentage valve, two lags and a short delay. Between the targets, the gain varies fivefold."""

    states, actions = ["flow"], ["opening"]
    rest, steady, low, high = np.array([34.0]), np.array([68.28]), np.array([0.0]), np.array([100.0])
    noise, span, dither, rate = 0.1, 28.0, 6.0, 10.0
    kp, ti = np.array([0.55]), np.array([16.5])  # for the gain at the highest target; 0.89 for that at rest
    targets, load, hold = [[55], [11], [16], [16]], -4.0, 150

    def __init__(self):
        self.first = self.second = self.rest[0]
        self.pipe = deque([self.steady[0]] * 3)

    def output(self):
        return np.array([self.second])

    def step(self, u, load):
        self.pipe.append(u[0])
        flow = 100 * 30 ** (self.pipe.popleft() / 100 - 1) + load
        for _ in range(4):
            self.second += (self.first - self.second) / 20
            self.first += (flow - self.first) / 60


RIGS = {kind.__name__: kind for kind in (Heater, LateHeater, FourTanks, Reactor, Valve)}


def pi_loop(kind):
    """The rig's PI, with anti-windup, on its last outputs."""
    integral = kind.steady.copy()

    def act(y, target):
        error = (np.asarray(target) - y)[-len(integral) :]
        wanted = kind.kp * error + integral
        u = wanted.clip(kind.low, kind.high)
        integral[:] += (u == wanted) * kind.kp / kind.ti * error
        return u

    return act


def write_log(kind, path, rows=3000, seed=0):
    """One long episode under the PI, with set-point steps and a random binary signal on top."""
    rig, rng, pi, lines = kind(), np.random.default_rng(seed), pi_loop(kind), []
    for t in range(rows):
        if t % kind.hold == 0:
            target = kind.rest + kind.span * rng.uniform(-1, 1, len(kind.rest))
        if t % 6 == 0:
            dither = kind.dither * rng.choice([-1, 1], len(kind.steady))
        y = rig.output() + kind.noise * rng.standard_normal(len(kind.rest))
        u = (pi(y, target) + dither).clip(kind.low, kind.high)
        lines.append([t, *y, *u])
        rig.step(u, 0.0)
    np.savetxt(path, lines, "%.7g", ",", header=",".join(["t", *kind.states, *kind.actions]), comments="")


def trial(kind, act, seed=1):
    """Three set-point steps, then an unmeasured load. `act` takes the measurement and the target."""
    rig, rng, m = kind(), np.random.default_rng(seed), len(kind.steady)
    errors, outputs, actions = [], [], []
    for t in range(-40, 4 * kind.hold):
        target = kind.rest if t < 0 else np.array(kind.targets[t // kind.hold], float)
        u = np.asarray(act(rig.output() + kind.noise * rng.standard_normal(len(kind.rest)), target), float)
        if t >= 0:
            errors.append((rig.output() - target)[-m:]), outputs.append(rig.output()), actions.append(u)
        rig.step(u.clip(kind.low, kind.high), kind.load * (t >= 3 * kind.hold))
    errors, moves = np.array(errors).reshape(4, kind.hold, m), np.diff(actions, axis=0)
    return {
        "iae": np.abs(errors).sum(),
        "offset": np.abs(errors[:, -40:].mean(1)).max() / kind.noise,  # in standard deviations of the sensor's noise
        "swing": np.ptp(errors[:, -40:], axis=1).max()
        / np.ptp(kind.targets, axis=0)[-m:].max(),  # of the targets' range
        "jitter": (moves[-40:] / (kind.high - kind.low)).std(0).max(),  # of the action's range, at rest
        "largest_move": np.abs(moves).max(),
        "highest": np.max(outputs, axis=0)[0],
    }
