import builtins
import io
import os

import pytest

from emfdsl.numerics.threads import one_thread, parallel_map, thread_count, threads_for

LARGE = 1e9


@pytest.mark.parametrize("text", ["0", "-1", "two", "1.5", "²"])
def test_a_bad_number_of_threads_is_refused_even_by_a_small_fit(text, monkeypatch, panel, assert_refused):
    monkeypatch.setenv("EMFDSL_THREADS", text)
    assert_refused("y ~ x", panel, f"EMFDSL_THREADS is `{text}`", "1 or more")


def test_work_within_work_shares_the_threads(monkeypatch):
    monkeypatch.setenv("EMFDSL_THREADS", " 6 ")
    assert (thread_count(), threads_for(LARGE), threads_for(10)) == (6, 6, 1)
    assert parallel_map(threads_for, [LARGE] * 2, LARGE) == [3] * 2
    assert parallel_map(threads_for, [LARGE] * 9, LARGE) == [1] * 9
    with one_thread():
        assert threads_for(LARGE) == 1
    assert threads_for(LARGE) == 6


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="control groups are Linux's")
@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_containers_quota_is_kept(files, count, monkeypatch):
    monkeypatch.delenv("EMFDSL_THREADS", raising=False)
    thread_count()  # imports what it needs, while files are real
    texts = {f"/sys/fs/cgroup/{name}": text for name, text in files.items()}
    with monkeypatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: 64)
        patch.setattr(os, "getpid", object)  # a new process, as each asks only once
        patch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
        patch.setattr(os.path, "exists", texts.__contains__)
        patch.setattr(builtins, "open", lambda path: io.StringIO(texts[path]))
        found = thread_count()
    assert found == count


def test_the_first_failure_in_order_is_raised_and_the_caller_keeps_its_threads(monkeypatch):
    monkeypatch.setenv("EMFDSL_THREADS", "4")
    with pytest.raises(IndexError, match="list index"):
        parallel_map(lambda item: [1][item] if item < 50 else {}[item], range(100), LARGE)
    assert threads_for(LARGE) == 4
