import pickle
import random

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask import delayed

import emfdsl as emf
from emfdsl.cli.shell.interpreter import execute
from emfdsl.cli.shell.session import Session
from emfdsl.data import resources
from emfdsl.partitioned import blocks, staging
from emfdsl.partitioned.result import PartitionedResult
from emfdsl.steps import partitions

PANEL = ("firm", "month")
COLUMN_STEPS = [
    "generate NEW = log(w) * z",
    "generate NEW = lag(x, 2) - lead(z)",
    "generate NEW = compound(z / 10, window=-6:-1, min=3)",
    "generate NEW = median(x, window=-inf:0)",
    "generate NEW = coef(y ~ mkt, mkt, window=12, min=5)",
    "generate NEW = x - mean(x, by=industry^year)",
    "generate NEW = sd(y, by=auditor, where=z > 0)",
    "generate NEW = count(x, by=firm) + max(z, by=year) + sum(z)",
    "generate NEW = resid(y ~ x + z, by=year)",
    "generate NEW = rank(z, by=month) + ntile(w, 3, by=year)",
    "generate NEW = winsor(x, 0.05) - median(lag(z)) + ntile(z, 4)",
    "generate NEW = mean(lag(x), by=industry, window=-2:0, min=1)",
    "generate NEW = last(event, by=firm^year)",
    "generate NEW = min(month, by=firm, where=z > 2)",
    "generate NEW = yearquarter(month) + 1",
    'generate NEW = ifelse(z > 2.5, "high", NA)',
    "generate NEW = scale(z) if x > 0",
    "replace x = lag(x) if missing(x)",
    "replace auditor = floor(auditor / 2)",
]
ROW_STEPS = [
    "keep if x > -1",
    'drop if industry == "airlines" or event == "never"',
    "keep if count(x, by=firm) > 20",
    "drop if z < lag(z) - 1",
    "keep if firm > 150",
    "join rates, on(month)\nrename rate NEW\ndrop regime",
    "join firms, on(ticker) keep(matched)\nrename founded NEW",
    "join links, on(firm, start <= month <= end) prefer(key)\nrename key NEW\ndrop start end",
    "join reports, on(firm) asof(known <= yearmonth(month)) within(6)\nrename book NEW\ndrop known",
]
LAST_STEPS = [
    "",
    "keep firm month x",
    "join links, on(firm) many",
    "join sizes, on(industry) prefer(-abs(w - size))",
    "collapse n = count(x), v = sd(y), r = compound(z / 10), b = coef(y ~ x, x), by(firm, q = yearquarter(month))",
    "collapse m = median(x), p = last(y), first = min(month), e = last(event), by(ticker, year)",
    "collapse spread = max(z) - min(z), m = mean(y, weights=w), by(industry, big = x > 0)",
    "collapse s = sum((x - mean(x))^2), c = cor(x, lag(x)), by(auditor)",
    "collapse m = mean(x), n = count(ticker)",
    "collapse m = median(x)",
    "distinct firm, prefer(month)",
]


@pytest.fixture(scope="module")
def others():
    rng = np.random.default_rng(0)
    firms, months = np.arange(100, 180), pd.period_range("2001-02", periods=26, freq="M")
    starts = pd.to_datetime("2001-01-01") + pd.to_timedelta(rng.integers(0, 600, 160), "D")
    reports = pd.MultiIndex.from_product([firms, months[::9]], names=["firm", "known"]).to_frame(index=False)
    return {
        "rates": pd.DataFrame({"month": months.to_timestamp(), "rate": rng.random(26), "regime": ["a", "b"] * 13}),
        "firms": pd.DataFrame({"ticker": [f"T{each}" for each in range(60)], "founded": rng.integers(1900, 2000, 60)}),
        "links": pd.DataFrame(
            {"firm": firms.repeat(2), "start": starts, "end": starts + pd.Timedelta(days=300), "key": np.arange(160)}
        ),
        "reports": reports.assign(book=rng.random(len(reports))),
        "sizes": pd.DataFrame({"industry": list("bbccdd"), "size": rng.uniform(0, 3, 6)}),
    }


def _plain(frame):
    frame = frame.reset_index(drop=True)
    texts = {name: frame[name].astype(object) for name in frame if frame[name].dtype.kind in "OU"}
    return frame.assign(**{name: each.where(each.notna(), None) for name, each in texts.items()})


def assert_as_in_memory(steps, data, table, **options):
    found, expected = (emf.prepare(steps, each, **{"panel": PANEL} | options) for each in (data, table))
    assert isinstance(found, dd.DataFrame)
    computed = found.compute()
    assert list(computed.dtypes.astype(str)) == list(found.dtypes.astype(str))
    pd.testing.assert_frame_equal(_plain(computed), _plain(expected), check_dtype=False, rtol=1e-9, atol=1e-11)
    for key in ("row_counts", "panel"):
        assert computed.attrs.get(key) == expected.attrs.get(key)
    return found


@pytest.fixture
def nothing_collected(monkeypatch):
    def refuse(self, names):
        raise AssertionError(f"{names} were collected")

    for source in ("data.lazy.DaskSource", "partitioned.prepared.PreparedSource"):
        monkeypatch.setattr(f"emfdsl.{source}.read", refuse)


@pytest.mark.parametrize("step", [*COLUMN_STEPS, *ROW_STEPS, *LAST_STEPS[:-2]])
def test_each_step_runs_on_partitions(step, frame, table, others, nothing_collected):
    assert_as_in_memory(step, frame, table, tables=others)


@pytest.mark.parametrize("seed", range(12))
def test_random_chains_give_what_memory_gives(seed, frame, folder, table, others, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(staging, "_FEW_GROUPS", rng.choice([0, 10_000]))
    monkeypatch.setattr(partitions, "_MOST_STATES", rng.choice([0, 10_000]))
    lines = [*rng.sample(COLUMN_STEPS, 2), *rng.sample(ROW_STEPS, 2)]
    rng.shuffle(lines)
    steps = "\n".join(line.replace("NEW", f"v{at}") for at, line in enumerate([*lines, rng.choice(LAST_STEPS)]))
    assert_as_in_memory(steps, rng.choice([frame, folder]), table, tables=others)


@pytest.mark.parametrize(
    "steps",
    [
        "keep if x > 99\ngenerate late = yearmonth(month) + 1\njoin rates, on(month)",
        "keep if x > 99\ncollapse m = mean(x), by(firm)",
        "generate r = rank(x)\nkeep if r < 100",
        "generate last = max(month)",
        "append firms",
        "keep firm month x z\nreshape long x z, names(name) values(value)",
        "rename firm id\ngenerate v = lag(x)\nrename id firm\nreplace firm = auditor\ngenerate m = median(x, by=firm)",
        "collapse x = mean(x), by(firm, year)\npanel firm, year\ngenerate change = diff(x)",
    ],
)
def test_the_other_steps_and_empty_tables(steps, folder, table, others):
    assert_as_in_memory(steps, folder, table, tables=others)


def test_a_key_is_matched_as_the_whole_column_is():
    """One partition has only month-ends, which alone would be matched to the right's by month."""
    days = pd.bdate_range("2001-01-01", "2001-12-31").to_series()
    is_end = days.dt.month != days.shift(-1).dt.month
    table = pd.DataFrame({"date": [*days[is_end], *days[~is_end]]})
    frame = dd.from_delayed([delayed(table[:12]), delayed(table[12:])], meta=table)
    right = pd.DataFrame({"date": days[is_end].to_numpy() - pd.Timedelta(days=1), "event": 1.0})
    assert_as_in_memory("join right, on(date)", frame, table, tables={"right": right}, panel=None)


def test_rows_that_come_in_another_order_each_time_stay_whole(parts, table):
    frame = dd.from_delayed([delayed(pd.DataFrame.sample, pure=False)(part, frac=1) for part in parts], meta=parts[0])
    steps = "generate v = lag(x)\nkeep if z > 0\ndistinct firm, prefer(month)"
    found, expected = emf.prepare(steps, frame, panel=PANEL).compute(), emf.prepare(steps, table, panel=PANEL)
    pd.testing.assert_frame_equal(*(_plain(each.sort_values("firm")) for each in (found, expected)), check_dtype=False)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("generate v = log(industry)", "Line 1"),
        ("keep if x > 0\njoin links, on(firm)", "links has several matches. The first is row"),
        ("join firms, on(event == ticker)", "No row of the table has a match"),
        ("generate v = nosuch + 1", "There is no column `nosuch`"),
        ("collapse v = x, by(firm)", "has a value for each row"),
        ("generate RF = 0.3 + year / 1e5\ngenerate excess = z / 20 - RF", "is in percent"),
        ("generate RF = 0.3 + year / 1e5\ncollapse excess = mean(z / 20 - RF), by(firm)", "is in percent"),
    ],
)
def test_mistakes_read_as_in_memory(steps, words, folder, table, others):
    causes = []
    for data in (folder, table):
        with pytest.raises(emf.EmfError, match=words) as caught:
            emf.prepare(steps, data, tables=others, panel=PANEL)
        causes.append(caught.value.cause.split(":")[:2])
    assert causes[0] == causes[1]


@pytest.mark.parametrize("ending", ["csv", "parquet", "dta"])
def test_export_writes_the_file_that_memory_does(ending, folder, table, others, tmp_path):
    steps = "generate v = lag(x)\njoin rates, on(month)\ngenerate q = yearquarter(month)\nexport "
    paths = [tmp_path / f"{name}.{ending}" for name in "ab"]
    for data, path in zip((folder, table), paths, strict=True):
        emf.prepare(f'{steps}"{path}"', data, tables=others, panel=PANEL)
    pd.testing.assert_frame_equal(*(_plain(emf.prepare("", path)) for path in paths), check_dtype=False)
    assert sorted(tmp_path.iterdir()) == paths


def test_export_spares_the_folder_that_is_read(folder):
    with pytest.raises(emf.EmfError, match="written over the input"):
        emf.prepare(f'use "{folder}"\nexport "{folder}/more.parquet"')


def test_a_prepared_frame_carries_its_panel_and_counts_to_a_model(folder, table, others):
    steps, spec = "keep if w > 0.5\njoin rates, on(month)", "y ~ lag(x) + rate | firm, cluster(firm)"
    found, expected = (emf.fit(spec, emf.prepare(steps, each, tables=others, panel=PANEL)) for each in (folder, table))
    assert isinstance(found, PartitionedResult)
    assert found.summary() == expected.summary()
    cut = emf.prepare(steps, folder, tables=others).query("z > 0")
    assert "(outside emfdsl)" in emf.fit("y ~ x", cut).summary()


def test_a_model_on_a_named_table_stays_on_partitions(folder, table, others, nothing_collected):
    steps = "panel firm, month\ngenerate v = lag(x)\nkeep if v > -1\njoin firms, on(ticker)"
    found, expected = (
        emf.fit("y ~ v + founded + lag(z) | year", "t", tables={**others, "raw": each, "t": f"use raw\n{steps}"})
        for each in (folder, table)
    )
    assert isinstance(found, PartitionedResult)
    assert pickle.loads(pickle.dumps(found)).summary() == expected.summary()
    np.testing.assert_allclose(found.resid().compute().sort_index(), expected.resid())


def test_windows_by_one_panel_share_a_shuffle(folder, monkeypatch):
    shuffles, shuffled = [], blocks.Blocks.shuffled
    monkeypatch.setattr(
        blocks.Blocks, "shuffled", lambda *given, **named: shuffles.append(1) or shuffled(*given, **named)
    )
    steps = "generate a = lag(x)\ngenerate b = mean(a * z, window=3)\nkeep if b < w\ncollapse m = median(y), by(firm)"
    emf.prepare(steps, folder, panel=PANEL)
    assert len(shuffles) == 1


def test_what_would_not_fit_is_refused_with_the_step_that_needs_it(folder, monkeypatch):
    monkeypatch.setattr(resources, "available_bytes", lambda: 10_000)
    with pytest.raises(emf.DataError, match="`distinct` needs the rows in memory"):
        emf.prepare("distinct firm, prefer(month)", folder)
    assert len(emf.prepare("collapse m = mean(x), by(year)", folder)) == 3


def test_the_shell_and_the_file_that_it_saves_stay_on_partitions(folder, table, tmp_path, nothing_collected):
    steps = ["panel firm, month", "generate v = lag(x)", "replace v = 0 if v < 0", "keep if w > 1", "drop z2"]
    session = Session()
    printed = [str(execute(session, line)) for line in (f'use "{folder}"', *steps, "m = y ~ v | firm")]
    expected = emf.prepare("\n".join(steps[:2]), table)["v"]
    assert printed[2] == f"v: {expected.isna().sum():,} of {len(table):,} rows missing."
    assert printed[4].startswith(f"That dropped {(table.w <= 1).sum():,} of")
    execute(session, f'save "{tmp_path}/study.toml"')
    found = emf.run(tmp_path / "study.toml")["m"]
    assert isinstance(found, PartitionedResult)
    np.testing.assert_allclose(found.se(), emf.fit("y ~ v | firm", emf.prepare("\n".join(steps), table)).se())
