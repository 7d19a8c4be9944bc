"""How likelihoods of different sizes are compared."""

import math


def information_criteria(loglik: float, parameters: int, rows: int) -> dict[str, float]:
    return {"loglik": loglik, "aic": 2 * parameters - 2 * loglik, "bic": math.log(rows) * parameters - 2 * loglik}
