"""Simulated loan applicants, with a discontinuity and a kink whose true effects are known."""

import numpy as np
import pandas as pd

FIRMS, BRANCHES = 6000, 150
CUTOFF, TAKE_UP_JUMP, LOAN_EFFECT = 600, 0.6, 5
CAP, GRANT_RATE, GRANT_EFFECT = 500, 0.2, 0.8
INDUSTRIES = ("construction", "manufacturing", "retail", "services")

ABOUT = f"""
    {FIRMS:,} simulated small firms that applied to a bank: a cross-section for discontinuity and kink designs.
    At a credit score of {CUTOFF} the chance of a loan jumps by {TAKE_UP_JUMP}; a loan adds {LOAN_EFFECT} to growth.
    A grant pays {GRANT_RATE} of the payroll up to {CAP}, and each unit of it adds {GRANT_EFFECT} to investment.
"""


def simulate() -> pd.DataFrame:
    """The table that `ABOUT` describes."""
    rng = np.random.RandomState(1)  # unlike Generator's, its stream is the same in every NumPy release
    branch, industry = rng.choice(BRANCHES, FIRMS), rng.choice(len(INDUSTRIES), FIRMS)
    quality, drive = rng.normal(size=(2, FIRMS))
    score = (CUTOFF + 20 + 60 * quality).round(2)
    age = rng.poisson(8 * np.exp(0.15 * quality)) + 1
    # Driven firms both borrow more and grow faster, so comparing borrowers with the rest overstates the effect.
    loan = rng.uniform(size=FIRMS) < 0.2 + TAKE_UP_JUMP * (score >= CUTOFF) + 0.15 * np.tanh(drive)
    noise = 2 * drive + rng.normal(0, 1, BRANCHES)[branch] + rng.normal(0, 2, FIRMS)
    growth = 6 + 3 * np.tanh(quality) + LOAN_EFFECT * loan - 0.4 * age + industry + noise
    payroll = rng.uniform(100, 900, FIRMS).round(2)
    grant = GRANT_RATE * np.minimum(payroll, CAP)
    investment = 20 + 0.05 * payroll + 4e-5 * payroll**2 + GRANT_EFFECT * grant + rng.normal(0, 3, FIRMS)
    return pd.DataFrame(
        {
            "branch": branch + 1,
            "industry": pd.Index(INDUSTRIES)[industry],
            "age": age,
            "score": score,
            "loan": loan.astype(int),
            "growth": growth,
            "payroll": payroll,
            "grant": grant,
            "investment": investment,
        }
    )
