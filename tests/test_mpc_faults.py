"""What a running predictive controller makes of faulty sensors, a changed plant and numbers of any kind."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rigs import Valve
from test_mpc import designed, mixer_policy

import koopmanrl
from koopmanrl import KoopmanWarning, Status

pytestmark = pytest.mark.filterwarnings("ignore::koopmanrl.KoopmanWarning")
BEGINS, ENDS, STEPS = 100, 250, 400
# From the true reading, the last one given and a draw of noise, to a faulty one; and the steps that it takes to tell.
FAULTS = {
    "dead": (lambda y, last, noise: np.nan, 4),
    "unplugged": (lambda y, last, noise: 0.0, 1),
    "full scale": (lambda y, last, noise: 850.0, 1),
    "unplugged and noisy": (lambda y, last, noise: noise, 10),
    "unplugged and far noisier": (lambda y, last, noise: 6 * noise, 20),
    "unplugged with blips": (lambda y, last, noise: 2.0 * (noise > 0.06), 5),
    "frozen": (lambda y, last, noise: last, 10),
}


def heated(temperature, power):
    return 0.9 * temperature + 0.1 * (20 + 0.75 * power)


@cache
def heater(digits=2, **given):
    rng, path = np.random.default_rng(0), [50.0]
    powers = rng.uniform(10, 70, 100).repeat(6)
    for power in powers[:-1]:
        path.append(heated(path[-1], power))
    data = {"T": (path + 0.05 * rng.normal(size=600)).round(digits), "Q": powers}
    task = {"state": "T", "action": "Q", "target": 50, "action_low": 0, "action_high": 100}
    return koopmanrl.train("mpc", data=data, **task | given).policy


def in_python(policy):
    policy.reset()
    return lambda y, target: (policy.act([y], target=[target])[0], policy.status)


def loop(act, fault=None, actuator=lambda t, power: power, sigma=0.05, digits=2, steps=STEPS):
    """The true temperatures, the actions and the statuses. The setpoint steps from 50 to 55 at step 150."""
    rng, temperature, reading, rows = np.random.default_rng(1), 50.0, 50.0, []
    for t in range(steps):
        noise = sigma * rng.normal()
        true = round(temperature + noise, digits)
        reading = fault(true, reading, noise) if fault and BEGINS <= t < ENDS else true
        power, status = act(reading, 50 + 5 * (t >= 150))
        temperature = heated(temperature, actuator(t, power))
        rows.append((temperature, power, status))
    temperatures, powers, statuses = np.transpose(rows)
    return temperatures, powers, statuses.astype(int)


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_sensor_is_flagged_while_it_lasts_and_is_not_steered_by(name):
    fault, patience = FAULTS[name]
    with pytest.warns(KoopmanWarning, match=r"at step 1\d\d, 'T' .* goes on by its model alone"):
        temperatures, _, statuses = loop(in_python(heater()), fault)
    flagged = np.flatnonzero(statuses & Status.SENSOR_FAULT)
    assert flagged[0] <= BEGINS + patience and flagged.tolist() == list(range(flagged[0], ENDS))
    assert not statuses[:BEGINS].any() and not statuses[ENDS + 20 :].any()
    assert np.abs(temperatures[200:] - 55).max() < 0.5
    assert np.abs(temperatures[:150] - 50).max() < (25 if "nois" in name else 0.5)


@pytest.mark.parametrize("name", FAULTS)
def test_the_safe_action_is_given_for_as_long_as_the_fault_lasts(name):
    temperatures, powers, statuses = loop(in_python(heater(safe_action=5)), FAULTS[name][0])
    at_fault = statuses & Status.SENSOR_FAULT > 0
    assert at_fault[120:ENDS].all() and powers[at_fault] == pytest.approx(5)
    assert temperatures[-1] == pytest.approx(55, abs=0.2)


def test_a_sensor_that_is_frozen_from_the_first_step():
    act = in_python(heater())
    assert (loop(lambda y, target: act(49.9, target))[2][20:] & Status.SENSOR_FAULT).all()


def test_a_safe_action_beyond_the_bounds_is_refused():
    with pytest.raises(koopmanrl.InputError, match="safe_action"):
        heater(safe_action=-1)


@pytest.mark.parametrize(("sigma", "digits"), [(0.05, 2), (0.0, 15), (0.05, 0)], ids=["noisy", "exact", "coarse"])
def test_a_sound_sensor_at_rest_is_not_taken_for_frozen(sigma, digits):
    statuses = loop(in_python(heater(digits)), sigma=sigma, digits=digits, steps=2000)[2]
    assert not statuses.any()


@pytest.mark.parametrize(
    ("actuator", "flagged"),
    [
        pytest.param(lambda t, power: power if t < BEGINS else 30, True, id="stuck"),
        pytest.param(lambda t, power: power if t < BEGINS else 80 - power, True, id="reversed"),
        pytest.param(lambda t, power: 1.3 * power - 12 - 15 * (t > 250), False, id="stronger, and a load"),
    ],
)
def test_a_plant_that_stops_answering_has_a_flag_of_its_own(actuator, flagged):
    statuses = loop(in_python(heater()), actuator=actuator)[2]
    assert not statuses[:BEGINS].any() and ((statuses[250:] & Status.MODEL_MISMATCH > 0) == flagged).all()


NUMBERS = st.floats() | st.floats(-3, 3)


@given(st.lists(st.lists(NUMBERS, min_size=7, max_size=7), max_size=12), st.booleans())
def test_no_numbers_make_it_raise_or_leave_its_limits(steps, curved):
    policy = designed(Valve).policy if curved else mixer_policy(action_rate=0.1, state_high=(1.2, np.inf))
    policy.reset()
    for numbers in steps:
        y, target, applied = np.reshape(numbers[:6], (3, 2))[:, : policy.state_size]
        u = policy.act(y, target=target, applied=applied, **({} if curved else {"disturbance": numbers[6]}))
        assert (policy.low <= u).all() and (u <= policy.high).all()
        assert np.isfinite(np.r_[y, applied]).all() or Status.BAD_INPUT in policy.status
