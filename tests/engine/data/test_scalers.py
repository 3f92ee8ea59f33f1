import numpy as np
import pytest

from replaylake.core.spaces import Box
from replaylake.engine.data.scalers import BoxActions, ObservationScaler

NORMAL = np.random.default_rng(0).normal(size=(2000, 1))


def fit(values):
    return ObservationScaler.fit(Box.of(values.shape[1:], "float64"), {"": values}, len(values))


@pytest.mark.parametrize("unit", [1e-9, 1e-12, 1e-20])
def test_a_sensor_is_standardised_whatever_its_unit(unit):
    values = NORMAL * unit
    assert fit(values).standardise(values).std() == pytest.approx(1, abs=1e-3)


def test_picoamps_count_beside_ordinary_sensors_and_a_constant_does_not():
    values = np.hstack([NORMAL, NORMAL * 1e-12, np.full_like(NORMAL, 0.1)])
    assert fit(values).standardise(values).std(0) == pytest.approx([1, 1, 0], abs=1e-3)


@pytest.mark.parametrize("glitch", [-9999, 65535, 3e38])
def test_one_glitch_spoils_neither_a_scaler_nor_the_range_of_actions(glitch):
    values = np.vstack([NORMAL, [[glitch]]])
    scaler = fit(values)
    assert (scaler.mean, scaler.deviation) == pytest.approx((NORMAL.mean(), NORMAL.std()))
    with pytest.warns(UserWarning, match="'valve' has 1 logged values far from all others"):
        actions = BoxActions.fit(Box.of([1], "float64", names=["valve"]), values)
    assert (actions.low, actions.high) == (NORMAL.min(), NORMAL.max())


@pytest.mark.parametrize("values", [np.exp(NORMAL), NORMAL**3, 1.0 * (NORMAL > 3)])
def test_a_long_tail_or_a_rare_flag_is_no_glitch(values):
    assert fit(values).deviation == pytest.approx(values.std())
    assert BoxActions.fit(Box.of([1], "float64"), values).high == values.max()
