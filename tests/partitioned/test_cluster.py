"""On a cluster of worker processes, on this machine's loopback address."""

import json
import os
import pickle
import signal
import time

import dask
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import emfdsl as emf
from emfdsl.cli import main
from emfdsl.partitioned import columns
from emfdsl.partitioned.blocks import Blocks

TWO_WAY = "y ~ lag(x) + industry | firm + month, cluster(firm, month)"


@pytest.fixture(scope="module")
def cluster():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
    with (
        dask.config.set({"distributed.worker.profile.enabled": False, "distributed.admin.tick.interval": "500ms"}),
        LocalCluster(n_workers=2, threads_per_worker=1, scheduler_port=0, silence_logs=50, **settings) as cluster,
    ):
        yield cluster


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    "spec",
    [
        TWO_WAY,
        "y ~ x | ticker | d ~ z + z2, weights(w), robust",
        "re(y ~ x + industry)",
        "fm(y ~ rollbeta(y, mkt, window=10, min=5) + winsor(x, 0.01, by=month)), nw(3)",
        "sorts(y ~ x, n=3)",
        "poisson(count ~ x | firm + year), cluster(firm)",
    ],
)
def test_results_are_those_in_memory(spec, client, cluster, frame, assert_as_in_memory):
    before = cluster.scheduler.n_tasks
    assert_as_in_memory(spec, frame)
    assert cluster.scheduler.n_tasks > before


def test_residuals_are_computed_on_the_cluster(client, folder, assert_as_in_memory):
    found, expected = assert_as_in_memory(TWO_WAY, folder)
    assert found.resid().std().compute() == pytest.approx(expected.resid().std())


def test_a_killed_worker_changes_nothing(client, folder, assert_as_in_memory, monkeypatch):
    killed, solve = [], columns.settle

    def kill_and_solve(*arguments):
        """Between two passes, when the workers hold the shuffled blocks."""
        holder, blocks = max(client.has_what().items(), key=lambda item: len(item[1]))
        assert blocks
        killed.append(client.run(os.getpid)[holder])
        os.kill(killed[-1], signal.SIGKILL)
        return solve(*arguments)

    monkeypatch.setattr(columns, "settle", kill_and_solve)
    assert_as_in_memory(TWO_WAY, folder)
    client.wait_for_workers(2)
    assert len(killed) == 1 and killed[0] not in client.run(os.getpid).values()


def test_an_interruption_frees_the_cluster(client, cluster, folder, monkeypatch):
    def interrupted(self, function, *rest):
        if function is len:  # the wait for the kept blocks
            raise KeyboardInterrupt
        return summed(self, function, *rest)

    summed, before = Blocks.summed, set(cluster.scheduler.tasks)
    monkeypatch.setattr(Blocks, "summed", interrupted)
    with pytest.raises(KeyboardInterrupt) as held:  # its traceback refers to the blocks, as a notebook's does
        emf.fit(TWO_WAY, folder, panel=("firm", "month"))
    deadline = time.monotonic() + 30
    while (left := set(cluster.scheduler.tasks) - before) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert held.traceback and not left


def test_a_result_outlives_its_cluster(cluster, folder, table):
    spec = "y ~ x | firm | d ~ z + z2, cluster(firm)"
    with Client(cluster):
        result = emf.fit(spec, folder)
    expected = emf.fit(spec, table)
    assert pickle.loads(pickle.dumps(result)).summary() == result.summary() == expected.summary()
    assert result.with_errors("robust").summary() == expected.with_errors("robust").summary()


def test_the_command_line_and_config_files_name_a_scheduler(cluster, folder, table, tmp_path, capsys):
    spec, expected = "y ~ x | firm", emf.fit("y ~ x | firm", table).coef()["x"]
    study = tmp_path / "study.toml"
    study.write_text(f"data = '{folder}'\nscheduler = '{cluster.scheduler_address}'\n[models]\none = '{spec}'")
    before = cluster.scheduler.n_tasks
    assert emf.run(study)["one"].coef()["x"] == pytest.approx(expected)
    between = cluster.scheduler.n_tasks
    assert main(["fit", spec, str(folder), "--scheduler", cluster.scheduler_address, "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"]["x"] == pytest.approx(expected)
    assert before < between < cluster.scheduler.n_tasks


def test_data_steps_keep_their_order(client, folder, table, tmp_path):
    steps = "generate v = lag(x) - mean(z, by=year)\nkeep if v > -1\njoin sizes, on(industry)\n"
    options = {"panel": ("firm", "month"), "tables": {"sizes": pd.DataFrame({"industry": ["b", "c"], "size": [1, 2]})}}
    for last in (f'export "{tmp_path}/made.parquet"', "collapse s = sd(v), m = mean(size), by(firm, year)"):
        expected, found = (emf.prepare(steps + last, each, **options) for each in (table, folder))
        pd.testing.assert_frame_equal(found.compute().reset_index(drop=True), expected, check_dtype=False)
    assert len(pd.read_parquet(tmp_path / "made.parquet")) == expected.attrs["row_counts"][0]["after"]
