"""Generated tables whose groups are curved, stretched, uneven, touching or set in noise."""

import numpy as np
import pandas as pd


def make_shapes(seed: int) -> dict[str, tuple[pd.DataFrame, np.ndarray]]:
    """Each table, with the group of each of its rows."""
    rng, pi = np.random.default_rng(seed), np.pi

    def blob(
        count: int, center: tuple[float, ...], spread: float | tuple[float, ...] = 1
    ) -> np.ndarray:
        return rng.normal(center, spread, (count, len(center)))

    def arc(
        count: int, radius: float, spread: float, start: float = 0, end: float = 2 * pi
    ) -> np.ndarray:
        angles = rng.uniform(start, end, count)
        return radius * np.c_[np.cos(angles), np.sin(angles)] + blob(count, (0, 0), spread)

    def box(count: int, low: tuple[float, float], high: tuple[float, float]) -> np.ndarray:
        return rng.uniform(low, high, (count, 2))

    def link() -> np.ndarray:
        return np.c_[arc(500, 1, 0.06), blob(500, (0,), 0.06)]

    noise, tilt = box(60, (-3, -3), (3, 3)), np.array([[0.6, -0.6], [-0.4, 0.8]])
    is_outer = np.hypot(*noise.T) > 1.75
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    groups = {
        "three blobs": [blob(40, (0, 0)), blob(50, (6, 0)), blob(30, (3, 6))],
        "uneven blobs": [blob(200, (0, 0), 0.4), blob(200, (5, 0), 1.5), blob(200, (0, 5), 0.8)],
        "tilted blobs": [blob(200, center) @ tilt for center in [(-6, -5), (-3, 0), (2, 1)]],
        "overlapping blobs": [blob(750, (0, 0), (1, 1.5)), blob(750, (2.8, 2.8))],
        "touching balls": [blob(100, corner, 0.5) for corner in corners],
        "grid": [blob(60, (5 * x, 5 * y)) for x in range(3) for y in range(3)],
        "moons": [arc(200, 1, 0.07, 0, pi), arc(200, 1, 0.07, pi) + np.array([1, 0.5])],
        "uneven moons": [arc(90, 1, 0.1, 0, pi), arc(280, 1, 0.06, pi) + np.array([1, 0.45])],
        "rings": [arc(200 + 100 * radius, radius, 0.08) for radius in (1, 2, 3)],
        "rings in noise": [
            np.r_[arc(500, 1, 0.05), noise[~is_outer]],
            np.r_[arc(500, 2.5, 0.05), noise[is_outer]],
        ],
        "links": [link(), link()[:, [0, 2, 1]] + np.array([1, 0, 0])],
        "bars": [box(300, (0, y), (10, y + 0.5)) for y in range(3)],
        "slabs": [box(500, (0, 0), (2, 3)), box(500, (2.25, 0.5), (4.25, 3.5))],
        "horseshoe": [
            arc(110, 3, 0.15, -0.6, pi + 0.6),
            *(blob(95, (x, 0.3), 0.42) for x in (-1, 1)),
        ],
        "cross": [blob(400, (0, 0), (2, 0.1)), blob(400, (0, 0), (0.1, 2))],
    }
    return {
        name: (
            pd.DataFrame(np.vstack(parts)).add_prefix("x"),
            np.repeat(range(len(parts)), [len(part) for part in parts]),
        )
        for name, parts in groups.items()
    }
