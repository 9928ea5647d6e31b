import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from koopmanrl.core.arrays import standardise


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_formula(dtype):
    epsilon = np.finfo(dtype).eps
    # A spread of one epsilon tells the dtype's epsilon from any other.
    result = standardise(np.array([-epsilon, epsilon], dtype))
    assert result.dtype == dtype and result.tolist() == [-0.5, 0.5]
    values = np.random.default_rng(0).normal(3, 2, (50, 2)).astype(dtype)
    assert np.allclose(standardise(values), (values - values.mean(0)) / (values.std(0) + epsilon), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("values", [[7.3], [0.1] * 1000, [0.0] * 3, [-3e37] * 5])
def test_constant_input_gives_zeros(dtype, values):
    assert not standardise(np.array(values, dtype)).any()


@given(arrays(np.float32, st.integers(1, 20), elements=st.floats(-(2.0**120), 2.0**120, width=32)))
def test_it_stays_finite(values):
    assert np.abs(standardise(values)).max() <= 2 * np.sqrt(len(values))
