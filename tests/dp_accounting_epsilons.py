"""Prints the epsilon that Google's dp-accounting gives for each setting on standard input."""

import json
import sys

import dp_accounting


def epsilon(noise: float, rate: float, steps: int, delta: float) -> float:
    accountant = dp_accounting.rdp.RdpAccountant()
    step = dp_accounting.PoissonSampledDpEvent(
        rate, dp_accounting.GaussianDpEvent(noise)
    )
    accountant.compose(step, steps)
    return float(accountant.get_epsilon(delta))


json.dump([epsilon(*setting) for setting in json.load(sys.stdin)], sys.stdout)
