"""Parquet files that say what a large store holds, so that a command need not read all of it.

They are a cache: the manifest's pieces and the arrays are the truth. No file is ever changed, and none needs a lock.
Any process may write a newer one and delete those that it supersedes. What is lost, stale or damaged is rebuilt.

Only `tables.py`, `clips.py` and `arrays.py` import pyarrow, and a small store does without them.
"""
