"""Quantiles of Student's t distribution. Importing scipy for them would add half to the run time of a small audit."""

import math
from functools import lru_cache
from statistics import NormalDist

# From here on, the asymptotic expansion is more accurate than the differences of `math.lgamma`.
_MIN_ASYMPTOTIC_DEGREES = 3_000
_MAX_ITERATIONS = 500


@lru_cache(maxsize=1024)
def compute_upper_quantile(tail_probability: float, degrees_of_freedom: float) -> float:
    """Return the `t` with P(T > t) = `tail_probability`, which must be at most 0.5, to about 11 digits.

    `degrees_of_freedom` may be fractional or infinite. The result is NaN unless it is positive.
    """
    z = -NormalDist().inv_cdf(tail_probability)
    if not degrees_of_freedom > 0:
        return math.nan
    if degrees_of_freedom >= _MIN_ASYMPTOTIC_DEGREES or z == 0:
        return _expand_normal_quantile(z, degrees_of_freedom)
    # The log of the tail is concave in log(t), so Newton's method converges from any start.
    log_t = math.log(z)
    for _ in range(_MAX_ITERATIONS):
        log_tail, slope = _compute_log_tail(log_t, degrees_of_freedom)
        step = (math.log(tail_probability) - log_tail) / slope
        log_t += step
        if abs(step) < 1e-8:
            break
    return math.exp(log_t) if log_t < 700 else math.inf


def _expand_normal_quantile(z: float, degrees_of_freedom: float) -> float:
    """Return the Cornish-Fisher expansion around the normal quantile `z` (Abramowitz and Stegun, 26.7.5)."""
    coefficients = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return sum(coefficient * (1 / degrees_of_freedom) ** power for power, coefficient in enumerate(coefficients))


def _compute_log_tail(log_t: float, degrees_of_freedom: float) -> tuple[float, float]:
    """Return log P(T > t), and its derivative with respect to `log_t`.

    P(T > t) is half of the regularized incomplete beta function I_x(a, 1/2), where a is `degrees_of_freedom` / 2 and
    x is 1 / (1 + t^2 / `degrees_of_freedom`).
    """
    a = degrees_of_freedom / 2
    log_odds = 2 * log_t - math.log(degrees_of_freedom)
    log_x = -max(log_odds, 0) - math.log1p(math.exp(-abs(log_odds)))
    log_complement = log_odds + log_x
    log_beta = math.lgamma(a) + math.lgamma(0.5) - math.lgamma(a + 0.5)
    # The log of t times the density at t.
    log_scaled_density = a * log_x + log_complement / 2 - log_beta
    if math.exp(log_x) < (a + 1) / (a + 2.5):
        log_tail = log_scaled_density + math.log(_evaluate_beta_fraction(a, 0.5, math.exp(log_x)) / (2 * a))
    else:
        fraction = _evaluate_beta_fraction(0.5, a, math.exp(log_complement))
        log_tail = math.log(0.5 - math.exp(log_scaled_density) * fraction)
    return log_tail, -math.exp(log_scaled_density - log_tail)


def _evaluate_beta_fraction(a: float, b: float, x: float) -> float:
    """Return the continued fraction of I_x(a, b) (Abramowitz and Stegun, 26.5.8), by Lentz's method."""
    numerator_ratio = 1.0
    denominator_ratio = 1 / (1 - (a + b) * x / (a + 1))
    value = denominator_ratio
    for m in range(1, _MAX_ITERATIONS):
        even_term = m * (b - m) * x / ((a + 2 * m - 1) * (a + 2 * m))
        odd_term = -(a + m) * (a + b + m) * x / ((a + 2 * m) * (a + 2 * m + 1))
        for term in (even_term, odd_term):
            numerator_ratio = 1 + term / numerator_ratio
            denominator_ratio = 1 / (1 + term * denominator_ratio)
            value *= numerator_ratio * denominator_ratio
        if abs(numerator_ratio * denominator_ratio - 1) < 1e-15:
            break
    return value
