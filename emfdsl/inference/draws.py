"""The wild bootstrap's draws: one multiplier for each cluster, made a block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from emfdsl.language.options import Bootstrap
from emfdsl.numerics.jit import Array, Matrix

_POINTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
_FEW_CLUSTERS = 12  # up to here, two points give too few distinct draws (Webb, 2023)


@dataclass(frozen=True)
class Draws:
    bootstrap: Bootstrap
    clusters: int

    @property
    def weights(self) -> str:
        return self.bootstrap.weights or ("webb" if self.clusters <= _FEW_CLUSTERS else "rademacher")

    @property
    def count(self) -> int:
        return min(self._possible, self.bootstrap.reps)

    @property
    def is_exhaustive(self) -> bool:
        return self._possible <= self.bootstrap.reps

    def blocks(self, size: int) -> Iterator[Matrix]:
        """Draws by clusters, at most `size` at a time. The draws do not depend on `size`."""
        generator, base = np.random.default_rng(self.bootstrap.seed), len(self._points)
        for first in range(0, self.count, size):
            numbers = np.arange(first, min(first + size, self.count))
            if self.is_exhaustive:
                choices = numbers[:, None] // base ** np.arange(self.clusters) % base
            else:
                choices = generator.integers(base, size=(len(numbers), self.clusters))
            yield self._points.take(choices)

    def __str__(self) -> str:
        draws = f"{self.count:,} draws of {self.weights.title()} weights"
        return f"all {draws}" if self.is_exhaustive else f"{draws}, seed {self.bootstrap.seed}"

    @property
    def _points(self) -> Array:
        return _POINTS[self.weights]

    @property
    def _possible(self) -> int:
        return len(self._points) ** min(self.clusters, 64)
