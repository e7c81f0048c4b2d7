"""Seeded random kernels agree with NumPy. `python -m random_kernels SEED --shrink` cuts a failure down."""

import pytest
import random_kernels

import toolkit

# Each target that the suite runs for gets seeds of its own.
FIRST = 1000 * int(toolkit.TARGET.strip("sm_a"))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (240 if toolkit.HOPPER else 40)))
def test_a_random_kernel(device, seed):
    random_kernels.check(seed, device)
