"""Generalised linear models as a textbook has them, in NumPy: the tests' oracle."""

import numpy as np
from scipy.special import expit

POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}


def amounts(loss, X, offset=0, seed=0):
    """Targets of that family, whose log mean has weights 0.4, -0.3, 0.1 and then 0."""
    rng = np.random.default_rng(seed)
    mean = np.exp((X - X.mean(axis=0))[:, :3] @ [0.4, -0.3, 0.1] + offset)
    if loss == "poisson":
        return rng.poisson(mean)
    if loss == "gamma":
        return rng.gamma(2, mean / 2)
    return rng.gamma(rng.poisson(np.sqrt(mean) / 2), 2 * np.sqrt(mean))


def derivatives(loss, outputs, y):
    """Of the negative log likelihood at unit dispersion: slope, curvature and its expectation."""
    if loss == "squared_error":
        return outputs - y, np.ones_like(outputs), np.ones_like(outputs)
    if loss == "logistic":
        mean = expit(outputs)
        return mean - y, mean * (1 - mean), mean * (1 - mean)
    power, mean = POWERS[loss], np.exp(outputs)
    observed = (2 - power) * mean ** (2 - power) + (power - 1) * y * mean ** (1 - power)
    return (mean - y) * mean ** (1 - power), observed, mean ** (2 - power)


def newton(loss, A, y, weights, offset=0):
    solution = np.zeros(A.shape[1])
    for _ in range(200):
        slope, curvature, _ = derivatives(loss, A @ solution + offset, y)
        step = np.linalg.solve(A.T * (weights * curvature) @ A, A.T @ (weights * slope))
        solution -= step / (1 if loss == "squared_error" else max(1, abs(A @ step).mean()))
        if abs(step).max() < 1e-11:
            return solution
    raise AssertionError("Newton's method did not converge")


def standard_errors(loss, A, y, weights, offset=0, *, robust, counts=True):
    slope, observed, expected = derivatives(
        loss, A @ newton(loss, A, y, weights, offset) + offset, y
    )
    if robust:
        bread = np.linalg.inv(A.T * (weights * observed) @ A)
        meat = A.T * (weights ** (2 - counts) * slope**2) @ A
        return np.sqrt(np.diag(bread @ meat @ bread))
    freedom = (weights.sum() if counts else np.count_nonzero(weights)) - A.shape[1]
    dispersion = 1 if loss in ("logistic", "poisson") else weights @ (slope**2 / expected) / freedom
    return np.sqrt(dispersion * np.diag(np.linalg.inv(A.T * (weights * expected) @ A)))
