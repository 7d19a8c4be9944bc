"""A simulated monthly stock panel whose true model is known."""

import numpy as np
import pandas as pd

STOCKS, MONTHS = 300, 240
PREMIA = {"mkt": 0.007, "smb": 0.003, "hml": 0.005}
VOLATILITIES = {"mkt": 0.04, "smb": 0.015, "hml": 0.02}
INDUSTRIES = ("consumer", "energy", "finance", "health", "manufacturing", "retail", "technology", "utilities")
TYPICAL_LOG_SIZE, TYPICAL_BM = 6, 0.7

ABOUT = f"""
    {STOCKS} simulated stocks that list and delist over {MONTHS} months from 2000: an unbalanced monthly panel.
    Returns are decimals, and follow

      ret = beta * mkt + ({TYPICAL_LOG_SIZE} - log(lag(size))) / 2 * smb + (lag(bm) - {TYPICAL_BM}) * hml + noise

    where the noise has a part common to each industry and month. Each factor's sample mean is its premium,
    so the true slopes of `fm(ret ~ beta + log(lag(size)) + lag(bm))` are
    {PREMIA["mkt"]}, {-PREMIA["smb"] / 2} and {PREMIA["hml"]}. Unlagged, size and bm already hold the month's return.
"""


def simulate() -> pd.DataFrame:
    """The panel that `ABOUT` describes, sorted by stock and month."""
    rng = np.random.RandomState(1)  # unlike Generator's, its stream is the same in every NumPy release
    shocks = {name: rng.normal(0, volatility, MONTHS) for name, volatility in VOLATILITIES.items()}
    factors = {name: shock - shock.mean() + PREMIA[name] for name, shock in shocks.items()}
    rf = 0.002 + 0.0015 * np.cos(np.arange(MONTHS) / 15)

    beta = rng.uniform(0.4, 1.8, STOCKS)
    industry = rng.choice(len(INDUSTRIES), STOCKS)
    log_size = rng.normal(TYPICAL_LOG_SIZE, 1.5, STOCKS)
    nyse = log_size + rng.normal(0, 1.5, STOCKS) > TYPICAL_LOG_SIZE + 0.5
    log_bm = usual_log_bm = rng.normal(np.log(TYPICAL_BM), 0.4, STOCKS)
    noise = rng.normal(0, 0.06, (MONTHS, STOCKS)) + rng.normal(0, 0.02, (MONTHS, len(INDUSTRIES)))[:, industry]

    ret, size, bm = np.empty((3, MONTHS, STOCKS))
    for t, (mkt, smb, hml) in enumerate(zip(*factors.values(), strict=True)):
        ret[t] = beta * mkt + (TYPICAL_LOG_SIZE - log_size) / 2 * smb + (np.exp(log_bm) - TYPICAL_BM) * hml + noise[t]
        price_change = np.log1p(ret[t] + rf[t]) - 0.005  # the rest is paid out
        log_size = log_size + price_change
        log_bm = log_bm - price_change + 0.05 * (usual_log_bm - log_bm)  # book value catches up slowly
        size[t], bm[t] = np.exp(log_size), np.exp(log_bm)

    # Lives spill over both ends of the sample, so that its first and last months are not thin.
    listing = rng.uniform(-MONTHS, MONTHS - 36, (STOCKS, 1)).clip(0)
    delisting = listing + rng.uniform(36, 2 * MONTHS, (STOCKS, 1))
    stock, month = np.nonzero((listing <= np.arange(MONTHS)) & (np.arange(MONTHS) < delisting))
    return pd.DataFrame(
        {
            "permno": 10001 + stock,
            "month": pd.date_range("2000-01-31", periods=MONTHS, freq="ME")[month],
            "ret": ret[month, stock],
            **{name: factor[month] for name, factor in factors.items()},
            "rf": rf[month],
            "beta": beta[stock],
            "size": size[month, stock],
            "bm": bm[month, stock],
            "industry": pd.Index(INDUSTRIES)[industry[stock]],
            "nyse": nyse[stock],
        }
    )
