"""The comparison that every other test trusts tells apart what it should."""

import numpy as np
import pytest

from harness import assert_same

ONE_UP = np.nextafter(1.0, 2)


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [
        (np.int32(1), np.int64(1), {}),
        (np.zeros((0, 2)), np.zeros((2, 0)), {}),
        (np.zeros(1), np.float64(0), {}),
        ([2**53], [2**53 + 1], {"ulps": 4}),
        ([0.0], [-0.0], {}),
        ([complex(1, 0.0)], [complex(1, -0.0)], {}),
        ([ONE_UP], [1.0], {}),
        ([np.nextafter(ONE_UP, 2)], [1.0], {"ulps": 1}),
        ([np.nan], [1.0], {"ulps": 1}),
        ([1e308], [np.inf], {"ulps": 1}),
        ([np.nan], [-np.nan], {"nan_bits": True}),
        ((1, 2), np.array([1, 2]), {}),
        ((1, 2), (1, 3), {}),
    ],
)
def test_different_results_are_told_apart(actual, expected, options):
    with pytest.raises(AssertionError):
        assert_same(actual, expected, **options)


@pytest.mark.parametrize(
    ("actual", "expected", "options"),
    [([np.nan], [-np.nan], {}), ([ONE_UP], [1.0], {"ulps": 1}), ([1 + 1e-16j], [1 + 0j], {"ulps": 1})],
)
def test_what_is_free_may_differ(actual, expected, options):
    assert_same(actual, expected, **options)
