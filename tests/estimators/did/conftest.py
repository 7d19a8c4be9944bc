import numpy as np
import pandas as pd
import pytest

import emfdsl as emf

PANEL = ("firm", "year")


def staggered(firms=120, years=range(2001, 2009), firsts=(0, 2003, 2005, 2006), holes=0.0):
    rng = np.random.default_rng(3)
    df = pd.MultiIndex.from_product([range(firms), years], names=PANEL).to_frame(index=False)
    df["first"], df["state"], df["x"] = np.resize(firsts, firms)[df.firm], df.firm % 15, rng.normal(size=firms)[df.firm]
    df["on"] = 1 * df["first"].between(1, df.year)
    df["y"] = rng.normal(df.x * (df.year - 2000) / 4 + df.on * (df.year - df["first"] + 1) / 2)
    df["w"], df["flip"] = rng.uniform(1, 3, firms)[df.firm], 1 * (rng.random(len(df)) < 0.4)
    return df[rng.random(len(df)) >= holes].sample(frac=1, random_state=1)


@pytest.fixture(scope="session")
def make():
    return staggered


@pytest.fixture(scope="session")
def balanced():
    return staggered()


@pytest.fixture(scope="session")
def holed():
    return staggered(holes=0.2)


@pytest.fixture(scope="session")
def fit(balanced):
    return lambda spec, df=balanced: emf.fit(spec, df, panel=PANEL)


@pytest.fixture(scope="session")
def numbers():
    return lambda result: result.tidy()[["estimate", "se"]].to_numpy()


@pytest.fixture(params=["cs", "dcdh", "sunab", "twfe"])
def method(request):
    """A test runs under each, unless it lists its own."""
    return request.param
