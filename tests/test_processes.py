"""Fits from several threads, after a fork, from a read-only install, and under Ctrl-C."""

import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import emfdsl as emf
from emfdsl.estimators import ESTIMATORS
from emfdsl.numerics import jit, threads

PANEL = ("firm", "year")
SPECS = [
    *("y ~ x + z | firm + year + auditor, cluster(firm)", "y ~ x, wild(firm, reps=99, seed=1)", "y ~ lag(x), dk(2)"),
    *(f"{name}(y ~ x + z)" for name in ("pooled", "fe", "re", "be", "fd", "fm")),
    *(f"{name}(y ~ 1 | x ~ z + w)" for name in ("ols", "liml", "gmm")),
    *(f"{name}(event ~ x | year)" for name in ("logit", "probit", "poisson")),
    *(f"xtlogit(event ~ x, model={model})" for model in ("fe", "re", "pa")),
    *(f"did(y ~ cohort(first), method={method})" for method in ("cs", "dcdh", "imputation", "sunab", "twfe")),
    *("sur(y ~ x, w ~ z)", "capm(y ~ market)", "sorts(y ~ x)", "rd(y ~ x)", "rk(y ~ x)", "ttest(y ~ event)"),
    *("event(y ~ 1, events=x > 1, estimation=-6:-2, min=4)", "binscatter(y ~ x)", "sorts(y ~ x, hold=3)"),
    *(f"{name}(auditor ~ x)" for name in ("ologit", "oprobit", "mlogit", "qreg")),
    *("negbin(auditor ~ x | year)", "tobit(y ~ x, lower=0)", "heckman(w ~ x, event ~ x + z)", "match(y ~ event + z)"),
    *(f"{model}, time(row)" for model in ("garch(y ~ x)", "var(c(y, x) ~ 1)", "unitroot(y ~ 1)", "coint(y ~ x)")),
    "abond(y ~ lag(y), gmm=lag(y, 2:3))",
    *("anova(y ~ industry)", "power(y ~ x, effect=0.1, power=0.8)", "arima(y ~ x, order=[1, 0, 1]), time(row)"),
]
PATIENCE = 300  # seconds; only a deadlock reaches it
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


@pytest.fixture(scope="module")
def table(panel_maker):
    df = panel_maker(firms=80)
    first = np.array([0, 2004, 2007])[df.firm % 3]
    return df.assign(event=(df.y > 1) * 1, first=first, market=np.sin(df.year), row=df.index)


@pytest.fixture(scope="module")
def expected(table):
    return [emf.fit(spec, table, panel=PANEL).tidy() for spec in SPECS]


@pytest.fixture
def always_threaded(monkeypatch):
    monkeypatch.setenv("EMFDSL_THREADS", "2")
    monkeypatch.setattr(threads, "_WORTH_THREADS", 0)


def assert_all_equal(found, expected):
    for spec, first, second in zip(SPECS, found, expected, strict=True):
        pd.testing.assert_frame_equal(first, second, rtol=1e-7, obj=spec)


def test_every_estimator_is_among_the_specs():
    assert {emf.parse(spec).estimator for spec in SPECS} >= set(ESTIMATORS)


def test_fits_from_several_threads(table, expected, always_threaded):
    def fit(spec):
        return emf.fit(spec, table, panel=PANEL).tidy()

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fit, np.repeat(SPECS, 2).tolist()))
    assert_all_equal(found[::2], expected)
    assert_all_equal(found[1::2], expected)


def exit_code_of_child(action):
    child = multiprocessing.get_context("fork").Process(target=action)
    child.start()
    child.join(PATIENCE)
    code = child.exitcode
    child.kill()
    return code


@posix_only
def test_fits_after_a_fork(table, expected, always_threaded):
    def fit_all():
        assert_all_equal([emf.fit(spec, table, panel=PANEL).tidy() for spec in SPECS], expected)

    emf.fit(SPECS[0], table)
    assert exit_code_of_child(fit_all) == 0


@posix_only
@pytest.mark.parametrize("lock", [jit._compiling, threads.serial_blas._lock], ids=["compiling", "BLAS"])
def test_a_child_inherits_no_lock_that_another_thread_held(lock):
    held = threading.Event()

    def hold():
        with lock:
            held.set()
            threading.Event().wait(0.2)

    threading.Thread(target=hold).start()
    held.wait()
    assert exit_code_of_child(lambda: sys.exit(not lock.acquire(blocking=False))) == 0


def test_a_regression_imports_no_other_estimator_and_leaves_the_collector_on():
    script = """if True:
        import gc, sys, emfdsl as emf
        result = emf.fit("inv ~ value", "grunfeld")
        result.summary()
        assert gc.isenabled()
        assert not {f"emfdsl.estimators.{name}" for name in ("arima", "did", "glm", "rd")} & set(sys.modules)
        result.forecast
    """
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "It belongs to `arima" in ended.stderr


@posix_only
def test_fits_where_no_cache_can_be_written(table, expected, tmp_path):
    """A file stands where each cache folder would be, which stops root as well."""
    package = Path(emf.__file__).parent
    copy = shutil.copytree(package, tmp_path / "emfdsl", ignore=shutil.ignore_patterns("__pycache__"))
    if not (copy / "grammar").exists():
        shutil.copytree(package.parent / "grammar", copy / "grammar")
    for folder in {file.parent for file in copy.rglob("*.py")}:
        (folder / "__pycache__").touch()
    (blocked := tmp_path / "file").touch()
    script = f"""
import pickle, sys, emfdsl as emf
assert emf.__path__ == [{str(copy)!r}]
specs, table = pickle.load(sys.stdin.buffer)
pickle.dump([emf.fit(spec, table, panel={PANEL}).tidy() for spec in specs], sys.stdout.buffer)
"""
    before = set(tmp_path.rglob("*"))
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((SPECS, table)), cwd=tmp_path, env=environment
    )
    assert_all_equal(pickle.loads(output), expected)
    assert set(tmp_path.rglob("*")) == before


def press_control_c():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture
def interruptible():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    yield
    signal.signal(signal.SIGINT, before)


@posix_only
@pytest.mark.parametrize("spec", [each for each in SPECS if any(word in each for word in ("|", "xt", "arima", "wild"))])
def test_control_c_within_a_fit_stops_it_and_spoils_nothing(spec, table, expected, interruptible, monkeypatch):
    calls = []
    monkeypatch.setattr(jit, "stop_if_abandoned", lambda: calls.append(None))  # which precedes each kernel
    emf.fit(spec, table, panel=PANEL).tidy()
    midway = iter(range(len(calls) // 2, -1, -1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jit, "stop_if_abandoned", lambda: next(midway) or press_control_c())
        emf.fit(spec, table, panel=PANEL).tidy()
    assert not threads.serial_blas._holders
    pd.testing.assert_frame_equal(emf.fit(spec, table, panel=PANEL).tidy(), expected[SPECS.index(spec)])


@posix_only
def test_control_c_does_not_wait_for_the_other_threads_tasks(interruptible, always_threaded):
    started, finished = threading.Barrier(2), []

    def long_task(number):
        if started.wait(PATIENCE) == 0:
            press_control_c()
        for _ in range(100 * PATIENCE):
            threads.stop_if_abandoned()
            threading.Event().wait(0.01)
        finished.append(number)

    with pytest.raises(KeyboardInterrupt):
        threads.parallel_map(long_task, range(2), 1)
    assert finished == []
