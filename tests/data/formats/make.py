"""Writes table.ods, with the table of test_files_typed.py: pip install odfpy; python make.py"""

import pandas as pd

days = pd.to_datetime(["2001-01-31", "2001-02-28", None])
table = pd.DataFrame({"firm": [1, 2, 3], "day": days, "ret": [0, None, -1.234], "tic": ["NA", None, "Nestlé"]})
table.to_excel("table.ods", sheet_name="Returns", index=False)
