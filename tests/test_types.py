"""A user's script, which mypy checks as well as pytest runs."""

from pathlib import Path
from typing import assert_type

import emfdsl as emf


def observations(result: emf.Result) -> int:
    return result.nobs


def names(results: emf.Results) -> list[str]:
    return results.names


def test_one_result(tmp_path: Path) -> None:
    result = emf.fit("fm(inv ~ value)", "grunfeld")
    assert assert_type(result.nobs + 1, int) == observations(result) + 1
    assert 0 < assert_type(result.test("value = 0").pvalue, float) < 1
    assert len(result.periods()) == 20
    assert observations(result.estimate("2 * value").with_errors("nw(1)")) == result.nobs
    assert emf.load(result.save(tmp_path / "model.json")).nobs == result.nobs
    assert "value" in str(emf.table(result))


def test_several_results() -> None:
    results = emf.fit("c(inv, capital) ~ value", "grunfeld")
    assert [each.name for each in results] == names(results)
    assert assert_type(results["inv"], emf.Result) is results[0]
    assert results.with_errors("robust")["inv"].nobs == results[1:][0].nobs
    results = results.margins()
    assert assert_type(results["inv"], emf.Result).nobs == 200
