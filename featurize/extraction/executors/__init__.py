"""The places where a job runs: in this process, on local workers, on an existing Dask cluster, or on SLURM.

`launch` chooses one. Each is an `Executor` (base.py) in a module of its own. The three that use Dask differ only in
how they get a cluster, and share the loop in dispatch.py.
"""
