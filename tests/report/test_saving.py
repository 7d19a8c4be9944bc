"""Nothing is written over an input, names a folder, or is left behind by a signal."""

import gc
import json
import os
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import emfdsl as emf
from emfdsl.report.privacy import FolderRemover
from emfdsl.report.saving import write_atomically
from emfdsl.report.tables import from_frame

posix_only = pytest.mark.skipif(os.name != "posix", reason="Windows has neither these signals nor free links")


@pytest.fixture
def data(panel, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    panel.to_csv("panel.csv", index=False)
    return tmp_path / "panel.csv"


def assert_kept(file, write):
    before = file.read_bytes()
    with pytest.raises(emf.EmfError, match="not overwritten"):
        write()
    assert file.read_bytes() == before


def test_a_table_is_not_saved_over_the_data_of_a_result_that_is_gone(data):
    table = emf.table(emf.fit("y ~ x", "panel.csv"))
    gc.collect()
    assert_kept(data, lambda: table.save(data))
    assert_kept(data, lambda: table.save("absent/../panel.csv"))
    assert table.save("table.csv") == table.save("table.csv")
    data.unlink()
    assert table.save(data).exists()


def test_a_summary_is_not_saved_over_its_data(data):
    assert_kept(data, lambda: emf.summarize("panel.csv").save(data))


def test_new_rows_are_an_input_too(data, panel):
    result = emf.fit("y ~ x", panel)
    result.predict(data)
    assert_kept(data, lambda: emf.table(result).save(data))


def test_a_workbook_is_kept_whichever_sheet_was_read(data, panel):
    panel.to_excel("book.xlsx", sheet_name="firms", index=False)
    assert_kept(Path("book.xlsx"), lambda: emf.table(emf.fit("y ~ x", "book.xlsx#firms")).save("book.xlsx"))


@posix_only
def test_links_do_not_hide_an_input(data):
    Path("soft.png").symlink_to(data)
    Path("hard.csv").hardlink_to(data)
    result = emf.fit("y ~ x", data)
    assert_kept(data, lambda: result.plot().save("soft.png"))
    assert_kept(data, lambda: emf.table(result).save("hard.csv"))


def test_a_folder_keeps_its_parts_and_may_hold_a_table(data, panel):
    Path("parts").mkdir()
    panel.to_parquet(part := Path("parts/0.parquet"))
    result = emf.fit("y ~ x", "parts")
    assert_kept(part, lambda: write_atomically(part, "text"))
    assert emf.table(result).save("parts/table.tex").exists()


def test_a_studys_outputs_name_no_folder(panel, tmp_path):
    (folder := tmp_path / "Jane Roe" / "secret (2)").mkdir(parents=True)
    panel.to_csv(folder / "panel.csv", index=False)
    (folder / "study.toml").write_text(f"""
        data = '{folder / "panel.csv"}'  # was /mnt/jroe/old.dta
        [models]
        good = {{ spec = "y ~ I(x/w)", then = ['predict "{(folder / "panel.csv").as_posix()}"'] }}
        absent = {{ spec = "y ~ z", data = "../secret (2)/absent.csv" }}
        lost = {{ spec = "y ~ z", data = "jroe/absent.csv" }}
        [output]
        report = '{folder / "report.html"}'
        json = "results.json"
        table = ["table.docx", "table.xlsx", "table.tex", "table.html"]
        figure = ["figure.pdf", "figure.svg", "figure.eps"]
    """)
    with pytest.raises(emf.StudyError) as caught:
        emf.run(folder / "study.toml")
    written = caught.value.results.written
    assert len(written) == 9
    for file in written:
        content = file.read_bytes()
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                content = b"".join(map(archive.read, archive.namelist()))
        assert not [word for word in (tmp_path.name, "Jane Roe", "secret", "jroe") if word.encode() in content], file
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("I(x/w)", "absent.csv", "old.dta", "study.toml:"))
    assert len(json.loads((folder / "results.json").read_text(encoding="utf-8"))["models"]) == 1


@pytest.mark.parametrize(
    ("text", "shortened"),
    [
        (r'data = "C:\\Users\\jroe\\panel.csv"', 'data = "panel.csv"'),
        (r"data: \\server\jroe\book.xlsx#firms", "data: book.xlsx#firms"),
        ("data: ~jroe/prices", "data: prices"),
        ("data: raw/prices", "data: prices"),
        ("The folder /srv/Jane Roe does not exist.", "The folder … does not exist."),
        ("y ~ I(dividend/prices) + I(a / b / c), where(date > '1/2/2003')", None),
        (r'x = "$\\alpha\\beta$"', None),
        ("# from https://example.org/series/gdp.csv", None),
    ],
)
def test_only_paths_are_shortened(text, shortened):
    assert FolderRemover([Path("/srv/Jane Roe/raw/prices")]).from_text(text) == (shortened or text)


def run_script(script, folder):
    environment = os.environ | {"TMPDIR": str(folder)}
    return subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False)


@posix_only
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_no_copy_of_the_data_and_no_draft(name, panel, tmp_path):
    for folder in ("parts", "temporary"):
        (tmp_path / folder).mkdir()
    panel.to_parquet(tmp_path / "parts" / "0.parquet")
    script = f"""if True:
        import os, pathlib, signal, emfdsl as emf, dask.dataframe as dd
        signal.signal(signal.{name}, signal.SIG_DFL)
        result = emf.fit("y ~ x | firm", dd.read_parquet({str(tmp_path / "parts")!r}))
        folder = pathlib.Path(os.environ["TMPDIR"])
        def stop(*_):
            print(len(os.listdir(folder)), flush=True)
            signal.raise_signal(signal.{name})
        pathlib.Path.replace = stop
        emf.table(result).save(folder / "table.tex")
    """
    ended = run_script(script, tmp_path / "temporary")
    assert ended.returncode == -getattr(signal, name), ended.stderr
    assert int(ended.stdout) > 1
    assert not list((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("handler", [signal.SIG_IGN, lambda *_: None])
def test_saving_leaves_the_handler_of_a_signal_as_it_was(handler, tmp_path):
    before = signal.signal(signal.SIGTERM, handler)
    try:
        write_atomically(tmp_path / "file.txt", "text")
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize(
    ("library", "reader"), [("pandas", "read_csv"), ("polars", "scan_csv"), ("dask.dataframe", "read_csv")]
)
def test_a_table_is_not_saved_over_the_file_behind_a_frame(data, library, reader):
    frame = getattr(pytest.importorskip(library), reader)(str(data))
    assert_kept(data, lambda: emf.table(emf.fit("y ~ x", frame)).save(data))


@pytest.mark.parametrize("ending", ["csv", "xlsx", "txt"])
def test_a_table_headed_by_variables_is_saved_again(panel, tmp_path, ending):
    results = emf.fit("sw(y, x) ~ year", panel)
    for table in (emf.table(results), from_frame(panel[["y", "x"]].corr())):
        for _ in range(3):
            assert table.save(tmp_path / f"table.{ending}").exists()
