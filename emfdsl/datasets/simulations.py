"""Simulated example tables, whose true effects are known."""

import numpy as np
import pandas as pd

APPLICANTS, BRANCHES = 6000, 150
CUTOFF, TAKE_UP_JUMP, LOAN_EFFECT = 600, 0.6, 5
CAP, GRANT_RATE, GRANT_EFFECT = 500, 0.2, 0.8
APPLICANT_INDUSTRIES = ("construction", "manufacturing", "retail", "services")

LOANS_DESCRIPTION = f"""
    {APPLICANTS:,} simulated small firms that applied to a bank: a cross-section for discontinuity and kink designs.
    At a credit score of {CUTOFF} the chance of a loan jumps by {TAKE_UP_JUMP}; a loan adds {LOAN_EFFECT} to growth.
    A grant pays {GRANT_RATE} of the payroll up to {CAP}, and each unit of it adds {GRANT_EFFECT} to investment.
"""


def loans() -> pd.DataFrame:
    rng = _seeded()
    branch, industry = rng.choice(BRANCHES, APPLICANTS), rng.choice(len(APPLICANT_INDUSTRIES), APPLICANTS)
    quality, drive = rng.normal(size=(2, APPLICANTS))
    score = (CUTOFF + 20 + 60 * quality).round(2)
    age = rng.poisson(8 * np.exp(0.15 * quality)) + 1
    # Driven firms both borrow more and grow faster, so comparing borrowers with the rest overstates the effect.
    loan = rng.uniform(size=APPLICANTS) < 0.2 + TAKE_UP_JUMP * (score >= CUTOFF) + 0.15 * np.tanh(drive)
    noise = 2 * drive + rng.normal(0, 1, BRANCHES)[branch] + rng.normal(0, 2, APPLICANTS)
    growth = 6 + 3 * np.tanh(quality) + LOAN_EFFECT * loan - 0.4 * age + industry + noise
    payroll = rng.uniform(100, 900, APPLICANTS).round(2)
    grant = GRANT_RATE * np.minimum(payroll, CAP)
    investment = 20 + 0.05 * payroll + 4e-5 * payroll**2 + GRANT_EFFECT * grant + rng.normal(0, 3, APPLICANTS)
    return pd.DataFrame(
        {
            "branch": branch + 1,
            "industry": pd.Index(APPLICANT_INDUSTRIES)[industry],
            "age": age,
            "score": score,
            "loan": loan.astype(int),
            "growth": growth,
            "payroll": payroll,
            "grant": grant,
            "investment": investment,
        }
    )


FIRMS, STATES, YEARS = 800, 40, np.arange(2005, 2017)
ADOPTIONS = (0, 2008, 2010, 2013)
YEARLY_EFFECT, RATING_EFFECT = 0.5, -0.3

REFORMS_DESCRIPTION = f"""
    {FIRMS} simulated firms in {STATES} states, {YEARS[0]}-{YEARS[-1]}, which enter and leave: an unbalanced panel.
    Most states adopt a law. It raises investment by {YEARLY_EFFECT} in its first year, and by {YEARLY_EFFECT} more in
    each later one. Large firms are more often covered, and their investment grows faster anyway, so trends are
    parallel only given size. Ratings come and go, and while a firm has one its spread changes by {RATING_EFFECT}.
"""


def reforms() -> pd.DataFrame:
    """Sorted by firm and year."""
    rng = _seeded()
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


ISSUERS, ISSUER_YEARS, PERSISTENCE, AUDIT_EFFECT = 500, np.arange(2011, 2019), 0.6, -0.4
RATINGS = ("B", "BB", "BBB", "A")

ISSUERS_DESCRIPTION = f"""
    {ISSUERS} simulated firms, {ISSUER_YEARS[0]}-{ISSUER_YEARS[-1]}, with outcomes that least squares does not suit.
    Leverage keeps {PERSISTENCE} of its past, beside a firm effect. Large firms more often have a large auditor, which
    changes their loans' spread by {AUDIT_EFFECT}. A bond's yield is seen only if the firm issues one, as it more often
    does when debt falls due or the yield would be low.
"""


def issuers() -> pd.DataFrame:
    """Sorted by firm and year."""
    rng, shape = _seeded(), (ISSUERS, len(ISSUER_YEARS))
    effect = rng.normal(size=(ISSUERS, 1))
    size, profit = 6 + effect + rng.normal(0, 0.5, shape), rng.normal(5, 4, shape)
    leverage, last = np.empty(shape), (14 + 2 * effect[:, 0]) / (1 - PERSISTENCE) + rng.normal(0, 4.5, ISSUERS)
    for t, shocks in enumerate(rng.normal(0, 3, shape).T):
        leverage[:, t] = last = PERSISTENCE * last + 16.5 + 2 * effect[:, 0] - 0.5 * profit[:, t] + shocks
    strength, (surprise, noise) = 0.6 * (size - 6) + 0.1 * (profit - 5), rng.normal(size=(2, *shape))
    auditor, due = strength + rng.logistic(size=shape) > 0.5, rng.uniform(size=shape) < 0.3
    issues = 0.5 * strength + 1.2 * due - 0.6 * surprise + 0.8 * noise > 0.3
    utility = strength[..., None] * [1, 0, -0.5] + rng.gumbel(size=(*shape, 3))
    columns = {
        "firm": np.arange(1, ISSUERS + 1)[:, None],
        "year": ISSUER_YEARS,
        "size": size,
        "profit": profit,
        "leverage": leverage,
        "payout": (1 + 2 * strength + rng.normal(0, 2, shape)).clip(0),
        "rating": np.searchsorted([-1, 0.3, 1.8], 1.5 * strength + rng.logistic(size=shape)),
        "funding": np.array(["bonds", "cash", "equity"])[utility.argmax(axis=2)],
        "patents": rng.poisson(np.exp(0.5 + 0.5 * strength) * rng.gamma(2, 0.5, shape)),
        "big_auditor": 1 * auditor,
        "spread": 3 - 0.5 * strength + AUDIT_EFFECT * auditor + rng.normal(0, 0.6, shape),
        "debt_due": 1 * due,
        "issues": 1 * issues,
        "bond_yield": np.where(issues, 5 - 0.8 * strength + surprise, np.nan),
    }
    table = pd.DataFrame({name: np.broadcast_to(values, shape).ravel() for name, values in columns.items()})
    return table.assign(rating=pd.Categorical.from_codes(table["rating"], RATINGS, ordered=True))


STOCKS, MONTHS = 300, 240
PREMIA = {"mkt": 0.007, "smb": 0.003, "hml": 0.005}
VOLATILITIES = {"mkt": 0.04, "smb": 0.015, "hml": 0.02}
INDUSTRIES = ("consumer", "energy", "finance", "health", "manufacturing", "retail", "technology", "utilities")
TYPICAL_LOG_SIZE, TYPICAL_BM = 6, 0.7

STOCKS_DESCRIPTION = f"""
    {STOCKS} simulated stocks that list and delist over {MONTHS} months from 2000: an unbalanced monthly panel.
    Returns are decimals, and follow

      ret = beta * mkt + ({TYPICAL_LOG_SIZE} - log(lag(size))) / 2 * smb + (lag(bm) - {TYPICAL_BM}) * hml + noise

    where the noise has a part common to each industry and month. Each factor's sample mean is its premium,
    so the true slopes of `fm(ret ~ beta + log(lag(size)) + lag(bm))` are
    {PREMIA["mkt"]}, {-PREMIA["smb"] / 2} and {PREMIA["hml"]}. Unlagged, size and bm already hold the month's return.
"""


def stocks() -> pd.DataFrame:
    """Sorted by stock and month."""
    rng = _seeded()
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


DAYS, FUNDS = 2500, ("bonds", "gold", "stocks")
ALPHA, GAMMA, BETA, NU = 0.03, 0.1, 0.9, 8

FUNDS_DESCRIPTION = f"""
    {len(FUNDS)} simulated funds over {DAYS:,} weekdays from 2010. Their returns are decimals, and their volatility
    clusters as in a GJR model with alpha {ALPHA}, gamma {GAMMA} and beta {BETA}, and t({NU}) errors.
"""


def funds() -> pd.DataFrame:
    """Sorted by fund and date."""
    errors, variance = _seeded().standard_t(NU, (DAYS, len(FUNDS))) * np.sqrt(1 - 2 / NU), np.ones(len(FUNDS))
    for today in errors:
        today *= np.sqrt(variance)
        variance = 1 - ALPHA - GAMMA / 2 - BETA + (ALPHA + GAMMA * (today < 0)) * today**2 + BETA * variance
    ret = (0.03 + errors) * [0.004, 0.009, 0.011]
    columns = {"ret": ret.T.ravel(), "price": 100 * (1 + ret).cumprod(axis=0).T.ravel()}
    keys = pd.MultiIndex.from_product([FUNDS, pd.bdate_range("2010-01-04", periods=DAYS)], names=["fund", "date"])
    return pd.DataFrame(columns, keys).reset_index()


def _seeded() -> np.random.RandomState:
    return np.random.RandomState(1)  # unlike Generator's, its stream is the same in every NumPy release
