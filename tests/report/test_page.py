import hashlib
import re

import emfdsl as emf
from emfdsl.report.page import Report


def test_the_page_stands_alone_and_keeps_text_as_text(panel, tmp_path):
    panel.rename(columns={"x": "<i>x"}).to_csv(data := tmp_path / "panel.csv", index=False)
    result = emf.fit("y ~ `<i>x`, where(year > 2000)", data).named("<i>m")
    extras = {"<i>m": [("<i>line", result.tidy())]}
    page = Report(
        "<i>T",
        [result],
        [emf.table(result)],
        [result.plot()],
        [("<i>m", "<i>x")],
        extras,
        failures=["<i>bad"],
        notes=["`<i>x`"],
        inputs=[data],
        config_text="# <i>",
    ).page()
    assert "<i>x" not in page and "<i>m" not in page and "<i>T" not in page and "<i>bad" not in page
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:src|href)="([^"]*)', page))
    assert hashlib.sha256(data.read_bytes()).hexdigest() in page
    assert str(tmp_path) not in page
    assert f"outside where(year &gt; 2000)</td><td><span>−{(panel.year == 2000).sum()}" in page
    assert f"emfdsl {emf.__version__}" in page
