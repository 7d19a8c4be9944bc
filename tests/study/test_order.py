"""A study's models give the same numbers and notes in any order, and alone."""

import random

import pandas as pd
import pytest

import emfdsl as emf

MODELS = [
    '"inv ~ ."',
    '"fe(inv ~ .)"',
    '"inv ~ lag(value)"',
    '"inv ~ ., where(year > 1940)"',
    '"inv ~ lag(value), where(year > 1940)"',
    '"inv ~ winsor(value, 0.1) + past | firm, cluster(firm)"',
    '"inv ~ winsor(value, 0.1), where(past > 100)"',
    '"inv ~ scale(value) | firm + year, weights(capital)"',
    '"inv ~ value | firm + year"',
    '"inv ~ value, by(firm)"',
    '"fm(inv ~ value)"',
    '"re(inv ~ value)"',
    '"poisson(inv ~ log(value) | firm)"',
    '{ spec = "inv ~ value", then = ["with_errors dk", "margins", "predict"] }',
    '{ spec = "inv ~ past + lag(capital)", panel = ["firm", "back"] }',
    '{ spec = "inv ~ past", panel = ["firm", "back"] }',
    '{ spec = "inv ~ .", data = "g.csv" }',
    '{ spec = "inv ~ past + value", data = "changed" }',
    '{ spec = "inv ~ past + value", data = "grunfeld" }',
]


@pytest.mark.parametrize("seed", range(6))
def test_a_model_does_not_depend_on_the_others(config, tmp_path, seed):
    rng = random.Random(seed)
    emf.datasets.load("grunfeld").sample(frac=0.95, random_state=seed).to_csv(tmp_path / "g.csv", index=False)
    top = f"""
        data = "g.csv"
        {'panel = ["firm", "year"]' if seed % 3 == 2 else ""}
        columns.back = "4000 - year"
        columns.past = "lag(value)"
        tables.changed = "use g.csv\\nreplace value = -value"
        """

    def run(numbers):
        lines = "".join(f"        models.m{number} = {MODELS[number]}\n" for number in numbers)
        return {result.name: result for result in emf.run(config(f"{top}\n{lines}"))}

    numbers = rng.sample(range(len(MODELS)), 12)
    forwards, backwards = run(numbers), run(numbers[::-1])
    for number in numbers:
        for name, alone in run([number]).items():
            for together in (forwards, backwards):
                pd.testing.assert_frame_equal(together[name].tidy(), alone.tidy(), rtol=1e-7)
                assert together[name].notes == alone.notes
