"""A simulated panel of firms whose states adopt a law in different years, with known effects."""

import numpy as np
import pandas as pd

FIRMS, STATES, YEARS = 800, 40, np.arange(2005, 2017)
ADOPTIONS = (0, 2008, 2010, 2013)
YEARLY_EFFECT, RATING_EFFECT = 0.5, -0.3

ABOUT = f"""
    {FIRMS} simulated firms in {STATES} states, {YEARS[0]}-{YEARS[-1]}, which enter and leave: an unbalanced panel.
    Most states adopt a law. It raises investment by {YEARLY_EFFECT} in its first year, and by {YEARLY_EFFECT} more in
    each later one. Large firms are more often covered, and their investment grows faster anyway, so trends are
    parallel only given size. Ratings come and go, and while a firm has one its spread changes by {RATING_EFFECT}.
"""


def simulate() -> pd.DataFrame:
    """The panel that `ABOUT` describes, sorted by firm and year."""
    rng = np.random.RandomState(1)  # unlike Generator's, its stream is the same in every NumPy release
    shape, age = (FIRMS, len(YEARS)), YEARS - YEARS[0]
    state = rng.choice(STATES, FIRMS)
    law = np.resize(ADOPTIONS, STATES)[state]
    size = rng.normal(6 + 0.4 * (law > 0))
    exposure = np.where(law[:, None] > 0, YEARS - law[:, None] + 1, 0).clip(0)
    trend = np.outer(size - 6, 0.2 * age) + rng.normal(0, 0.5, len(YEARS))
    investment = rng.normal(12, 2, (FIRMS, 1)) + trend + YEARLY_EFFECT * exposure + rng.normal(size=shape)
    rated = ((rng.uniform(size=shape) < 0.1).cumsum(axis=1) + (size > 6.5)[:, None]) % 2
    spread = rng.normal(3, 0.5, (FIRMS, 1)) + np.sin(age) / 2 + RATING_EFFECT * rated + rng.normal(0, 0.3, shape)
    entry, departure = rng.randint(-12, 5, (FIRMS, 1)), rng.randint(7, 24, (FIRMS, 1))
    firm, year = np.nonzero((entry <= age) & (age <= departure))
    return pd.DataFrame(
        {
            "firm": firm + 1,
            "year": YEARS[year],
            "state": state[firm] + 1,
            "law": law[firm],
            "covered": exposure[firm, year].clip(0, 1),
            "size": size[firm],
            "investment": investment[firm, year],
            "rated": rated[firm, year],
            "spread": spread[firm, year],
        }
    )
