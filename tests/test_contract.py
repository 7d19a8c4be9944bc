"""What every estimator owes: each interface and each member of `Result` works, or raises a clear EmfError."""

import functools
import inspect
import io
import json
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import emfdsl as emf
from emfdsl.api.verbs import verbs
from emfdsl.cli import main
from emfdsl.cli.commands import _FORMATS
from emfdsl.estimators import ESTIMATORS
from emfdsl.estimators.did import _METHODS as DID_METHODS
from emfdsl.estimators.xtlogit.estimator import _MODELS as XTLOGIT_MODELS
from emfdsl.report.tables import SUFFIXES
from emfdsl.results.result import OWN_METHODS, members

EXAMPLES = {
    "ols": "y ~ x + staff*age + industry | year, weights(staff), cluster(firm)",
    "2sls": "y ~ industry + age | x ~ z + staff, robust",
    "liml": "liml(y ~ industry | x ~ z + staff)",
    "gmm": "gmm(y ~ industry | x ~ z + staff)",
    "pooled": "pooled(y ~ x), wild(industry)",
    "fe": "fe(y ~ x + lag(staff)), dk(2)",
    "re": "re(y ~ x + industry)",
    "be": "be(y ~ x + industry)",
    "fd": "fd(y ~ x + staff)",
    "fd-2sls": "fd(y ~ staff | x ~ z)",
    "re-2sls": "re(y ~ industry | x ~ z)",
    "abond": "abond(y ~ lag(y) + x | year, gmm=lag(y, 2:3))",
    "abond-system": "abond(y ~ lag(y) + x | year, gmm=[lag(y, 2:inf), lag(x, 1:2)], system=true, collapse=true)",
    "qreg": "qreg(y ~ x + industry), cluster(firm)",
    "qreg-several": "qreg(y ~ x + staff, q=[0.25, 0.75]), weights(age)",
    "tobit": "tobit(y ~ x + industry, lower=0, upper=3)",
    "heckman": "heckman(y ~ x + industry, loan ~ x + staff + default)",
    "heckman-twostep": "heckman(y ~ x, loan ~ x + staff + default, method=twostep), cluster(firm)",
    "ologit": "ologit(ntile(y, 3) ~ x + industry), cluster(firm)",
    "oprobit": "oprobit(ntile(y, 3) ~ x + staff), weights(age)",
    "mlogit": "mlogit(industry ~ x + default)",
    "negbin": "negbin(staff ~ x + industry | year), cluster(firm)",
    "match-entropy": "match(y ~ default + staff + industry), cluster(firm)",
    "match-ipw": "match(y ~ default + x, method=ipw), weights(age)",
    "match-nearest": "match(y ~ default + x + staff, method=nearest)",
    "sur": "sur(y ~ x + industry, staff ~ z)",
    "fm": "fm(y ~ x + industry), nw(2)",
    "capm": "capm(y ~ mkt)",
    "sorts": "sorts(y ~ staff, n=3), weights(age)",
    "sorts-held": "sorts(y ~ staff + age, n=2, hold=3, alpha=mkt)",
    "event": "event(y ~ 1, events=staff > 100, estimation=-6:-1, window=[0:0, 0:1], min=4), cluster(firm)",
    "binscatter": "binscatter(y ~ x + staff | year, bins=5), cluster(firm)",
    "overlap": "sum(y, window=1:2) ~ z, where(firm == 1)",
    "logit": "logit(default ~ x + industry)",
    "probit": "probit(default ~ x | industry)",
    "poisson": "poisson(staff ~ x + industry | year), cluster(firm)",
    "xtlogit-fe": "xtlogit(default ~ x + staff, model=fe)",
    "xtlogit-re": "xtlogit(default ~ x + industry, model=re)",
    "xtlogit-pa": "xtlogit(default ~ x + industry, model=pa)",
    "ttest": "ttest(staff ~ default)",
    "anova": "anova(y ~ industry + x)",
    "power": "power(effect=[0.3, 0.5], power=0.8)",
    "power-pilot": "power(y ~ x, effect=0.5, power=0.8), cluster(firm)",
    "arima": "arima(staff ~ 1, order=[1, 0, 0]), where(firm == 1)",
    "garch": "garch(y ~ x), time(row)",
    "garch-gjr": "garch(z ~ lag(z), kind=gjr, dist=t), robust, time(row)",
    "var": "var(c(y, z) ~ 1, lags=auto), time(row)",
    "var-robust": "var(c(y, x) ~ staff, lags=2), robust, time(row)",
    "unitroot": "unitroot(x ~ 1, test=kpss), time(row)",
    "coint": "coint(y ~ x, trend), time(row)",
    "coint-johansen": "coint(c(y, x, z) ~ 1), time(row)",
    "did-cs": "did(y ~ cohort(first) + age, method=cs)",
    "did-dcdh": "did(y ~ treated, method=dcdh)",
    "did-imputation": "did(y ~ cohort(first) + x, method=imputation)",
    "did-sunab": "did(y ~ cohort(first) + x, method=sunab)",
    "did-twfe": "did(y ~ treated + x, method=twfe)",
    "rd": "rd(y ~ z + industry, fuzzy=loan)",
    "rk": "rk(y ~ staff, cutoff=70)",
}
PANEL = ("firm", "year")
MEMBERS = list(members())
UNREADABLE = re.compile(r"\b(?:nan|NaN)\b|np\.float|object at 0x")
UNIVERSAL = ["coef", "coefficients", "glance", "nobs", "notes", "spec", "summary", "tests", "tidy", "to_dict"]


def make_table(firms=48, years=10):
    """An unbalanced panel with missing values. Products and differences of its integers overflow small types."""
    rng = np.random.default_rng(1)
    firm, year = np.divmod(np.arange(firms * years), years)
    effect, mkt = rng.normal(size=firms)[firm], rng.normal(0.5, 1, years)[year]
    z, shock, noise = rng.normal(size=(3, len(firm)))
    x, first = z + shock, np.array([0, 2004, 0, 2007])[firm % 4]
    columns = {
        "firm": firm + 1,
        "year": year + 2000,
        "industry": np.array(["steel", "banks", "R&D"])[firm % 3],
        "age": rng.integers(1, 100, firms)[firm],
        "staff": rng.integers(20, 120, len(firm)),
        "first": first,
        "treated": 1 * ((first > 0) & (year + 2000 >= first)),
        "loan": 1 * (shock + 4 * (z >= 0) > 2),
        "default": x + 1.5 * effect + rng.logistic(size=len(firm)) > 0,
        "row": np.arange(len(firm)),
        "mkt": mkt,
        "z": z,
        "x": np.where(rng.random(len(firm)) < 0.03, np.nan, x),
        "y": 0.5 * x + effect + mkt * (1 + firm / firms) + noise,
    }
    return pd.DataFrame(columns)[(rng.random(len(firm)) < 0.95) | (firm == 0)].reset_index(drop=True)


TABLE = make_table()


def retyped(table, kinds, change):
    return table.assign(**{name: change(column) for name, column in table.select_dtypes(kinds).items()})


STORAGE = {
    "shuffled": lambda table: table.sample(frac=1, random_state=1),
    "polars": pl.from_pandas,
    "arrow": lambda table: pa.concat_tables([pa.table(table[:99]), pa.table(table[99:])]),
    "nullable": lambda table: table.convert_dtypes(),
    "arrow-backed": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    "categorical": lambda table: table.astype({"firm": "category", "industry": "category"}),
    "objects": lambda table: table.astype(object),
    "small signed": lambda table: retyped(table, "integer", lambda each: pd.to_numeric(each, downcast="signed")),
    "small unsigned": lambda table: retyped(table, "integer", lambda each: pd.to_numeric(each, downcast="unsigned")),
    "floats": lambda table: table.astype(dict.fromkeys(table.select_dtypes("integer"), float)),
    "panel index": lambda table: table.set_index(list(PANEL)),
    "repeated index": lambda table: table.set_axis(["row"] * len(table)),
}


@functools.cache
def fitted(spec):
    return emf.fit(spec, TABLE.copy(), panel=PANEL)


@pytest.fixture(params=EXAMPLES)
def spec(request):
    return EXAMPLES[request.param]


@pytest.fixture
def result(spec):
    return fitted(spec)


@pytest.fixture
def data_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TABLE.to_parquet("firms.parquet")
    return "firms.parquet"


def strict_json(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"JSON has no {word}."))


def assert_readable(text):
    """No missing value or Python object shows through."""
    assert text.strip()
    assert not [line for line in text.splitlines() if UNREADABLE.search(line)]


def arguments_for(result):
    """For the members that need some."""
    term = f"`{result.coef().index[-1]}`"
    return {
        "charts": result.plot_kinds[0],
        "contrasts": "industry",
        "estimate": f"2 * {term}",
        "forecast": 3,
        "granger": "y",
        "level_of": 0.9,
        "means": "industry",
        "named": "baseline",
        "out_of_sample": 3,
        "pairwise": "industry",
        "test": f"{term} = 0",
        "with_errors": "level(0.9)",
    }


def outcome_of(result, name):
    """What the member gives, or its refusal."""
    arguments = arguments_for(result)
    try:
        member = getattr(result, name)
        return member(*([arguments[name]] if name in arguments else [])) if inspect.ismethod(member) else member
    except emf.EmfError as error:
        return error


def outcomes_of(result):
    """Plots and files have tests of their own, and the other three are not the user's."""
    passed_over = ("plot", "save", "of", "origin", "with_auxiliary")
    return {name: outcome_of(result, name) for name in MEMBERS if name not in passed_over}


@functools.cache
def outcomes(spec):
    return outcomes_of(fitted(spec))


def is_refusal(outcome):
    return isinstance(outcome, emf.EmfError)


def test_every_estimator_has_an_example():
    shipped = {name for name, each in ESTIMATORS.items() if each.fit.__module__.startswith("emfdsl.")}
    assert {emf.parse(spec).estimator or "ols" for spec in EXAMPLES.values()} == shipped
    assert {f"did-{name}" for name in DID_METHODS} | {f"xtlogit-{name}" for name in XTLOGIT_MODELS} <= set(EXAMPLES)


def test_every_member_works_or_refuses_clearly(spec):
    assert [name for name in UNIVERSAL if is_refusal(outcomes(spec)[name])] == []
    for name, outcome in outcomes(spec).items():
        assert outcome is not None, name
        if is_refusal(outcome):
            assert_readable(str(outcome))
            assert re.match(r"[A-Z`].* .*[.?]$", str(outcome).splitlines()[0]), name
        elif isinstance(outcome, emf.Result):
            assert_readable(str(outcome) + outcome._repr_html_() + str(emf.table(outcome)))
            assert strict_json(json.dumps(pickle.loads(pickle.dumps(outcome)).to_dict())) == outcome.to_dict(), name
        elif isinstance(outcome, emf.Test):
            assert 0 <= outcome.pvalue <= 1, name
            assert_readable(str(outcome))


def test_every_member_works_somewhere():
    refused = [{name for name, each in outcomes(spec).items() if is_refusal(each)} for spec in EXAMPLES.values()]
    assert set.intersection(*refused) == set()


def test_an_estimator_gives_only_declared_methods(result):
    assert {*result.estimation.methods, *result.estimation.tables} <= set(OWN_METHODS)


def test_only_the_methods_that_apply_are_attributes(result):
    own = {*result.estimation.methods, *result.estimation.tables}
    for each in (result, pickle.loads(pickle.dumps(result)), emf.Results([result])):
        assert {name for name in OWN_METHODS if hasattr(each, name)} == own == OWN_METHODS.keys() & dir(each)


def test_printing_and_json(result):
    assert str(result) == result.summary()
    assert_readable(str(result))
    assert_readable(result._repr_html_())
    assert "<table" in result._repr_html_()
    plain = result.to_dict()
    assert strict_json(json.dumps(plain)) == plain
    assert (plain["nobs"], plain["coef"]) == (result.nobs, result.coef().to_dict())
    assert emf.parse(plain["spec"]) == result.spec


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_tables_of_all_together(suffix, tmp_path):
    assert emf.table(*map(fitted, EXAMPLES.values())).save(tmp_path / f"table{suffix}").stat().st_size


def test_tables(result, tmp_path):
    table = emf.table(result)
    for suffix in SUFFIXES:
        content = table.save(tmp_path / f"table{suffix}").read_bytes()
        if not content.startswith(b"PK"):  # Word's and Excel's files are archives
            assert_readable(content.decode())
    assert not table.to_frame().empty


def test_plots(result):
    assert set(result.plot_kinds) <= set(ESTIMATORS[result.spec.estimator or "ols"].plot_kinds)
    for kind in result.plot_kinds:
        assert any(axes.has_data() for axes in result.plot(kind).axes), kind


def test_a_pickle_can_do_all_that_the_result_can(spec, result):
    expected = outcomes(spec)  # first, so that whatever the members cache is pickled too
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy) == str(result)
    found = outcomes_of(copy)
    del found["reference"], found["events"]  # whose other columns a pickle leaves out
    assert_same_outcomes(found, expected)
    for name, derived in expected.items():
        if isinstance(derived, emf.Result):
            again = pickle.loads(pickle.dumps(derived)).in_memory()
            assert str(again) == str(derived), name


def test_a_pickle_holds_no_other_column_and_no_class(spec):
    table = TABLE.assign(remark="confidential", salary=98765.4321)
    table.attrs["source"] = "confidential"
    stored = pickle.dumps(emf.fit(spec, table, panel=PANEL))
    for secret in (b"confidential", b"remark", b"salary", np.float64(98765.4321).tobytes(), b"emfdsl."):
        assert secret not in stored


def test_a_saved_result_gives_the_same_or_asks_for_the_rows(spec, tmp_path):
    for result in [fitted(spec), *(each for each in outcomes(spec).values() if isinstance(each, emf.Result))]:
        strict_json(result.save(tmp_path / "model.json").read_text(encoding="utf-8"))
        loaded = emf.load(tmp_path / "model.json")
        assert (str(loaded), loaded.to_dict(), loaded.overview.dropped_rows) == (
            str(result),
            result.to_dict(),
            result.overview.dropped_rows,
        )
        assert str(emf.table(loaded, loaded)) == str(emf.table(result, result))
    found = outcomes_of(emf.load(fitted(spec).save(tmp_path / "model.json")))
    lost = {name for name, each in found.items() if is_refusal(each) and "stored without them" in str(each)}
    assert lost.isdisjoint([*UNIVERSAL, "vcov", "confint"] + ([] if "wild" in spec else ["test", "estimate"]))
    assert_same_outcomes({name: found[name] for name in found.keys() - lost - {"reference", "charts"}}, outcomes(spec))


def test_explain(spec):
    for data in (TABLE, None):
        assert_readable(str(emf.explain(spec, data, panel=PANEL)))


def test_command_line(spec, result, data_file, capsys):
    printed = {}
    for name in _FORMATS:
        assert main(["fit", spec, data_file, "--panel", "firm,year", "--format", name]) == 0
        printed[name] = capsys.readouterr().out
        assert_readable(printed[name])
    assert printed["text"].strip() == str(result).strip()
    assert strict_json(printed["json"])["coef"] == pytest.approx(result.coef().to_dict())
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed["csv"]), index_col="term"), result.tidy())


def test_config_file(data_file, tmp_path):
    study = {
        "data": data_file,
        "panel": PANEL,
        "models": EXAMPLES,
        "output": {"table": "table.tex", "report": "report.html", "json": "all.json"},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))  # JSON is YAML
    assert main(["check", "study.yaml"]) == 0
    results, report = emf.run("study.yaml"), (tmp_path / "report.html").read_text(encoding="utf-8")
    for name, spec in EXAMPLES.items():
        pd.testing.assert_frame_equal(results[name].tidy(), fitted(spec).tidy())
        assert name in report
    assert strict_json((tmp_path / "all.json").read_text(encoding="utf-8"))


def test_shell(spec, result, data_file, monkeypatch, capsys):
    arguments, names = arguments_for(result), [name for name in verbs() if name != "plot"]
    lines = [f"m = {spec}", *(f"m.{name} {arguments.get(name, '')}" for name in names), "table m", "save study.toml m"]
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join(lines)))
    main(["repl", data_file, "--panel", "firm,year"])
    out, err = capsys.readouterr()
    assert result.summary().splitlines()[-1] in out
    failed = [lines[int(number) - 1].split()[0] for number in re.findall(r"^emfdsl: line (\d+)", err, re.MULTILINE)]
    assert failed == [f"m.{name}" for name in names if is_refusal(outcomes(spec)[name])], err
    pd.testing.assert_frame_equal(emf.run("study.toml")["m"].tidy(), result.tidy())


def numbers_in(outcome):
    """An outcome as a table of numbers, or None if it is something else."""
    if isinstance(outcome, emf.Result):
        return outcome.tidy()
    if isinstance(outcome, emf.Test):
        return pd.DataFrame([outcome.statistic, outcome.pvalue])
    if isinstance(outcome, pd.Series | pd.DataFrame):
        return pd.DataFrame(outcome).select_dtypes("number").astype(float)
    return None


def assert_same_outcomes(found, expected):
    for name, outcome in found.items():
        kind = emf.Result if isinstance(outcome, emf.Result) else type(outcome)
        assert isinstance(expected[name], kind), (name, outcome)
        if (numbers := numbers_in(outcome)) is not None:
            np.testing.assert_allclose(numbers, numbers_in(expected[name]), rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("storage", STORAGE)
def test_storage_changes_nothing_and_is_untouched(spec, result, storage):
    table, original = (STORAGE[storage](TABLE.copy()) for _ in range(2))
    other = emf.fit(spec, table, panel=PANEL)
    assert other.notes == result.notes
    assert list(other.tidy().index) == list(result.tidy().index)
    found = {name: outcome_of(other, name) for name in ("tidy", "glance", "resid", "predict")}
    for name in ("resid", "predict"):
        if storage == "shuffled" and not is_refusal(found[name]):
            found[name] = found[name].sort_index()
    assert_same_outcomes(found, outcomes(spec))
    assert table.equals(original)
    if isinstance(table, pd.DataFrame):
        pd.testing.assert_frame_equal(table, original, check_exact=True)
