"""What each Dask worker of a SLURM job does as it starts. The job's script names this module with `--preload`."""

import os
from typing import Any

from featurize.engines.devices import card_ids, visibility_variable
from featurize.extraction.executors.dask_settings import let_workers_log

# SLURM lists a job's cards in the first. Of AMD's it may set only the second, and the job counts them from 0.
CARD_VARIABLES = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def dask_setup(worker: Any) -> None:
    """Put this worker's own card first. It takes the next one only if that fails its trial."""
    let_workers_log()
    number = str(worker.name).rpartition("-")[2]  # Dask numbers a job's workers at the end of their names
    if number.isdigit() and any(os.environ.get(name) for name in CARD_VARIABLES):
        cards = card_ids()
        own = int(number) % len(cards)
        os.environ[visibility_variable()] = ",".join(cards[own:] + cards[:own])
