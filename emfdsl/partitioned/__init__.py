"""The same estimators on data that lies in partitions, with Dask. Only this package imports it.

Each partition is evaluated by the code that evaluates a table in memory, and only summaries that add up come back.
"""
