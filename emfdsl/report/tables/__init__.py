"""Tables for publication. Each is laid out once, as a grid, which every format then renders."""

from emfdsl.report.tables.frames import as_one_frame, from_frame
from emfdsl.report.tables.publication import SUFFIXES, PublicationTable
from emfdsl.report.tables.regression import table

__all__ = ["SUFFIXES", "PublicationTable", "as_one_frame", "from_frame", "table"]
