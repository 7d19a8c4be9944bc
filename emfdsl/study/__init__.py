"""Studies: a config file's data, models and outputs."""

from emfdsl.study.checking import check
from emfdsl.study.outcome import StudyError, StudyResults
from emfdsl.study.running import run

__all__ = ["StudyError", "StudyResults", "check", "run"]
