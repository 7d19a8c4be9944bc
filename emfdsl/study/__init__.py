"""Studies: tables, models, tests and outputs, as a config file spells them and the shell edits them."""

from emfdsl.study.checking import check
from emfdsl.study.running import StudyError, StudyResults, run

__all__ = ["StudyError", "StudyResults", "check", "run"]
