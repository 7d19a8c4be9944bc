import textwrap

import pytest


@pytest.fixture
def config(tmp_path):
    """Saves a config file, whose line 1 is the first that is not blank."""

    def save(text, name="study.toml"):
        (tmp_path / name).write_text(textwrap.dedent(text).lstrip(), encoding="utf-8")
        return tmp_path / name

    return save
