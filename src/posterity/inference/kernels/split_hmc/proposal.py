"""Fresh proposals for the hyperparameters, whose posterior is often skewed or curved."""

from __future__ import annotations

import math

import numpy as np

from posterity.inference.kernels import student_t

_BANDWIDTH, _SHRINKAGE = 0.65, 0.85  # together a little wider than the draws
_TAIL_SHARE, _TAIL_SCALE, _TAIL_DF = 0.15, 1.4, 3.0
_MIRRORED = 0.5  # a larger share gains more for means, and loses it in the tails
_PRIOR_DRAWS = 10  # what the previous centre and covariance count for


class Proposal:
    """Normal kernels on earlier draws, mixed with a wide Student t so that no tail can trap a chain."""

    def __init__(self, centre: np.ndarray, root: np.ndarray, draws: np.ndarray | None = None) -> None:
        self.centre, self.root, self._inverse = centre, root, np.linalg.inv(root)
        self._kernels = np.zeros((1, len(centre))) if draws is None else _SHRINKAGE * (draws - centre) @ self._inverse.T
        self._bandwidth = 1.1 if draws is None else _BANDWIDTH
        self._squares = np.square(self._kernels).sum(axis=1)

    def refitted(self, draws: np.ndarray) -> Proposal:
        centre = (draws.sum(axis=0) + _PRIOR_DRAWS * self.centre) / (len(draws) + _PRIOR_DRAWS)
        scatter = (draws - centre).T @ (draws - centre) + _PRIOR_DRAWS * self.root @ self.root.T
        return Proposal(centre, np.linalg.cholesky(scatter / (len(draws) + _PRIOR_DRAWS)), draws)

    def _squared_distances(self, e: np.ndarray) -> np.ndarray:
        return (self._squares - self._kernels @ (2 * e) + e @ e) / self._bandwidth**2

    def _weights(self, current: np.ndarray) -> np.ndarray:
        """Kernels across the centre from the current value are favoured, so that successive errors tend to cancel."""
        distances = self._squared_distances(self._inverse @ (self.centre - current))
        weights = np.exp(0.5 * (distances.min() - distances))
        return _MIRRORED * weights / weights.sum() + (1 - _MIRRORED) / len(weights)

    def draw(self, rng: np.random.Generator, current: np.ndarray) -> np.ndarray:
        noise = rng.standard_normal(len(self.centre))
        if rng.random() < _TAIL_SHARE:
            return self.centre + self.root @ noise * (_TAIL_SCALE * student_t.stretch(rng, _TAIL_DF))
        kernel = self._kernels[np.searchsorted(np.cumsum(self._weights(current)[:-1]), rng.random())]
        return self.centre + self.root @ (kernel + self._bandwidth * noise)

    def log_density(self, hyperparameters: np.ndarray, current: np.ndarray) -> float:
        """Of proposing `hyperparameters` from `current`, up to a constant."""
        e, size = self._inverse @ (hyperparameters - self.centre), len(hyperparameters)
        near = self._weights(current) @ np.exp(-0.5 * self._squared_distances(e))
        near /= (self._bandwidth * math.sqrt(2)) ** size
        wide = math.exp(math.lgamma((_TAIL_DF + size) / 2) - math.lgamma(_TAIL_DF / 2))
        wide /= (_TAIL_SCALE * math.sqrt(_TAIL_DF)) ** size
        wide *= math.exp(student_t.log_kernel(e / _TAIL_SCALE, _TAIL_DF))
        return math.log((1 - _TAIL_SHARE) * near + _TAIL_SHARE * wide)
