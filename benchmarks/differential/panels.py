"""Small panels with the flaws of real ones."""

import numpy as np
import pandas as pd

FLAWED = ["y", "event", "count", "x1", "x2", "d1", "z1", "w", "off", "g", "region"]


def draw_panel(rng: np.random.Generator) -> pd.DataFrame:
    table = _with_values(rng, _layout(rng))
    return _with_flaws(rng, table).sample(frac=1, random_state=rng).reset_index(drop=True)


def _layout(rng: np.random.Generator) -> pd.DataFrame:
    firms, years = rng.integers(12, 45), rng.integers(6, 15)
    firm, age = np.divmod(np.arange(firms * years), years)
    kept = rng.random(len(firm)) >= rng.choice([0, 0, 0.1, 0.3])
    if rng.random() < 0.3:  # singletons
        kept &= (firm >= 3) | (age == firm)
    if rng.random() < 0.15:  # a year that no firm has
        kept &= age != 3
    if rng.random() < 0.1:  # two sets of firms that share no year
        kept &= (firm % 2 == 0) == (age < years // 2)
    table = pd.DataFrame({"firm": firm + 1, "year": age + 2000, "trend": age / 4, "industry": firm % 7 + 1})[kept]
    table["region"] = rng.integers(1, 10, len(table))
    table["bloc"] = table["firm"] % 2 * 10 + rng.integers(0, 3, len(table))  # never connects odd firms to even ones
    return table


def _with_values(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    rows = len(table)
    by_firm, by_year = rng.normal(size=(2, 50))[:, table["firm"]], rng.normal(size=50)[table["year"] - 2000]
    x1, x2, z1, z2, z3, shock, noise, first, second = rng.normal(size=(9, rows))
    x1 = x1 + by_firm[0] / 2
    d1, d2 = z1 + z2 / 2 + shock / 2 + first, z3 - z2 / 2 + x1 / 3 + second
    index = x1 / 2 - x2 / 3 + rng.choice([0, 0.5, 0.5]) * by_firm[0] + by_year / 4
    return table.assign(
        x1=x1, x2=x2, z1=z1, z2=z2, z3=z3, d1=d1, d2=d2,
        size=np.exp(rng.normal(3, 1, rows)),
        twin=x1 - 2 * x2,
        fixed=by_firm[1],
        g=rng.choice(list("abcd"), rows, p=rng.dirichlet([4, 4, 4, 4])),
        h=rng.choice(["no", "yes"], rows),
        w=np.exp(rng.normal(0, rng.choice([0.3, 1]), rows)),
        off=rng.normal(0, 0.3, rows),
        y=1 + index + d1 / 2 + shock + noise * (1 + abs(x2)) / 2,
        event=(index + rng.logistic(size=rows) > 0).astype(float),
        count=rng.poisson(np.exp(index + shock / 3)).astype(float),
    )  # fmt: skip


def _with_flaws(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    def spoil(column: str, value: float) -> None:
        table[column] = table[column].mask(rng.random(len(table)) < 0.03, value)

    for column in rng.choice(FLAWED, rng.integers(0, 5), replace=False):
        spoil(column, np.nan)
    if rng.random() < 0.15:
        spoil(rng.choice(["y", "x1", "x2"]), rng.choice([np.inf, -np.inf]))
    if rng.random() < 0.3:
        spoil("w", 0)
    return table
