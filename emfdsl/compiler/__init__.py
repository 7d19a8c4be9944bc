"""From a Spec and a table to what an estimator fits.

compile.py      settles each model: its terms, its scope and its sample
design.py       the Design that results, which is all that an estimator is given
sample.py       the rows that a model uses, and the count of those dropped
columns.py      a model's columns, and their values on any rows
model_spec.py   formulaic's ModelSpec, which decides those columns
derived.py      tables with columns made from others, and new rows for a fitted model
returns.py      the check that returns and rates are in one unit
"""
