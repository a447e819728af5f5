"""The YAML file of `--cluster`, and the options that dask-jobqueue gets from it."""

import logging
import os
from pathlib import Path
from typing import Any

import dask
import pydantic

from featurize.extraction.executors.dask_settings import HTTP_ADDRESS, LOOPBACK, MALLOC, SCHEDULER_OPTIONS
from featurize.files.documents import PathLike, check, read_yaml

log = logging.getLogger(__name__)
WORKER_VARIABLES = {
    # Weights cannot be spilled, so Dask's memory limits would only pause or kill a healthy worker.
    "DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE": "False",
    "DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE": "False",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "'[]'",
    **MALLOC,
}


class SlurmSettings(pydantic.BaseModel):
    """The file's keys. `jobs`, `resubmit` and `security` are ours; all others go to dask-jobqueue's SLURMCluster."""

    model_config = pydantic.ConfigDict(extra="allow")

    jobs: pydantic.PositiveInt
    resubmit: pydantic.NonNegativeInt = 3
    security: bool = True
    cores: pydantic.PositiveInt
    memory: str
    processes: pydantic.PositiveInt | None = None
    interface: str | None = None
    protocol: str | None = None
    shared_temp_directory: str | None = None
    scheduler_options: dict[str, Any] = {}
    worker_extra_args: list[str] = []
    job_script_prologue: list[str] = []

    @property
    def uses_temporary_keys(self) -> bool:
        """True unless the file turns `security` off, or names a protocol other than TLS."""
        return self.security and (self.protocol or "tls").startswith("tls")

    @property
    def names_a_network(self) -> bool:
        """Whether the scheduler is told to listen on more than loopback."""
        return bool(self.interface or self.scheduler_options.keys() & {"host", "interface"})

    def key_folder(self) -> Path:
        """Where the keys go. The jobs must see it at the same path."""
        folder = self.shared_temp_directory or dask.config.get("jobqueue.slurm.shared-temp-directory", None) or "~"
        return Path(os.path.expandvars(folder)).expanduser().absolute()

    def cluster_options(self) -> dict[str, Any]:
        """The arguments of SLURMCluster, without the credentials."""
        scheduler_options = SCHEDULER_OPTIONS | self.scheduler_options
        worker_arguments = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS, *self.worker_extra_args]
        if not self.names_a_network:
            scheduler_options["host"] = LOOPBACK
            worker_arguments += ["--host", LOOPBACK]
        exports = [f"export {name}={value}" for name, value in WORKER_VARIABLES.items()]
        return self.model_dump(exclude={"jobs", "resubmit", "security"}) | {
            "processes": self.processes or self.cores,
            "scheduler_options": scheduler_options,
            "worker_extra_args": worker_arguments,
            "job_script_prologue": [*exports, *self.job_script_prologue],
        }


def read_slurm_settings(path: PathLike) -> SlurmSettings:
    """Read the file, and warn of choices that are seldom meant. Raises InputError if it is wrong."""
    settings = check(SlurmSettings, read_yaml(path), path)
    if not settings.names_a_network:
        log.warning("%s names no `interface`, so only jobs on this machine can reach the scheduler.", path)
    if not (settings.protocol or "").startswith("tls") and not settings.uses_temporary_keys:
        log.warning("%s turns TLS off, so anyone who can reach the scheduler can run code as you.", path)
    return settings
