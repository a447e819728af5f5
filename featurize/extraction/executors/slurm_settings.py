"""The YAML file of `--cluster`, and the options that dask-jobqueue gets from it."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import dask
import pydantic
import yaml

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
WORKER_MODULE = "featurize.extraction.executors.slurm_worker"
# As in --gres=gpu:2, --gres=gpu:a100:2, --gpus=2, --gpus-per-node=a100:2 and -G 2. Without a number it is one.
GPU_REQUEST = re.compile(r"(?:--gres[= ](?:\S*,)?gpu\b|--gpus(?:-per-node|-per-task)?(?=[= ])|^-G)[= ]?([^,\s]*)")


def _of_site(key: str) -> Any:
    """A setting from the cluster's or the user's own jobqueue.yaml, if it is there."""
    return dask.config.get(f"jobqueue.slurm.{key}", None)


def _walltime_of_site() -> str | int | None:
    """Dask reads an unquoted 12:00:00 as 43200, which SLURM would take for minutes. So it is read again, as text."""
    walltime: str | int | None = _of_site("walltime")
    if not isinstance(walltime, int):
        return walltime
    for path, settings in reversed(list(dask.config.collect_yaml(dask.config.paths, return_paths=True))):
        if dask.config.get("jobqueue.slurm.walltime", None, config=settings) == walltime:
            return str(yaml.load(path.read_text("utf-8"), yaml.BaseLoader)["jobqueue"]["slurm"]["walltime"])
    return walltime


def _directives_of_site() -> list[str]:
    return _of_site("job-extra-directives") or _of_site("job-extra") or []


class SlurmSettings(pydantic.BaseModel):
    """The file's keys. `jobs`, `resubmit` and `security` are ours; all others go to dask-jobqueue's SLURMCluster."""

    model_config = pydantic.ConfigDict(extra="allow")

    jobs: pydantic.PositiveInt
    resubmit: pydantic.NonNegativeInt = 3
    security: bool = True
    cores: pydantic.PositiveInt
    memory: str
    processes: pydantic.PositiveInt | None = None
    walltime: str | pydantic.PositiveInt | None = pydantic.Field(default_factory=_walltime_of_site)  # or minutes
    interface: str | None = pydantic.Field(default_factory=lambda: _of_site("interface"))
    protocol: str | None = None
    shared_temp_directory: str | None = None
    scheduler_options: dict[str, Any] = {}
    worker_extra_args: list[str] = []
    # dask-jobqueue takes these two by their earlier names too, as many sites' guides have them.
    job_script_prologue: list[str] = pydantic.Field(
        [], validation_alias=pydantic.AliasChoices("job_script_prologue", "env_extra")
    )
    job_extra_directives: list[str] = pydantic.Field(
        default_factory=_directives_of_site, validation_alias=pydantic.AliasChoices("job_extra_directives", "job_extra")
    )

    @property
    def gpus(self) -> int:
        """How many GPUs each job asks for."""
        for directive in self.job_extra_directives:
            if request := GPU_REQUEST.search(directive):
                count = request[1].rpartition(":")[2]
                return int(count) if count.isdigit() else 1
        return 0

    @property
    def workers_per_job(self) -> int:
        """One for each GPU, or else one for each core."""
        return self.processes or self.gpus or self.cores

    @property
    def uses_temporary_keys(self) -> bool:
        """True unless the file turns `security` off, or names a protocol other than TLS."""
        return self.security and (self.protocol or "tls").startswith("tls")

    @property
    def names_a_network(self) -> bool:
        """Whether the scheduler is told to listen on more than loopback."""
        return bool(self.interface or self._all_scheduler_options().keys() & {"host", "interface"})

    def _all_scheduler_options(self) -> dict[str, Any]:
        return {**(_of_site("scheduler-options") or {}), **SCHEDULER_OPTIONS, **self.scheduler_options}

    def key_folder(self) -> Path:
        """Where the keys go. The jobs must see it at the same path."""
        folder = self.shared_temp_directory or _of_site("shared-temp-directory") or "~"
        return Path(os.path.expandvars(folder)).expanduser().absolute()

    def cluster_options(self) -> dict[str, Any]:
        """The arguments of SLURMCluster, without the credentials.

        dask-jobqueue drops a list of the site's where it is given one. We always give these, so the site's go first.
        """
        scheduler_options = self._all_scheduler_options()
        worker_arguments = ["--no-dashboard", "--dashboard-address", HTTP_ADDRESS, "--preload", WORKER_MODULE]
        worker_arguments += [*(_of_site("worker-extra-args") or []), *self.worker_extra_args]
        if not self.names_a_network:
            scheduler_options["host"] = LOOPBACK
            worker_arguments += ["--host", LOOPBACK]
        site_prologue = _of_site("job-script-prologue") or _of_site("env-extra") or []
        exports = [f"export {name}={value}" for name, value in WORKER_VARIABLES.items()]
        options = self.model_dump(exclude={"jobs", "resubmit", "security"})
        return options | {
            "job_cpu": options.get("job_cpu") or _of_site("job-cpu") or self.cores,
            "cores": self.workers_per_job,  # to Dask these are threads for tasks, and a worker needs only one
            "processes": self.workers_per_job,
            "scheduler_options": scheduler_options,
            "worker_extra_args": worker_arguments,
            "job_script_prologue": [*site_prologue, *exports, *self.job_script_prologue],
        }


def read_slurm_settings(path: PathLike) -> SlurmSettings:
    """Read the file, and warn of choices that are seldom meant. Raises InputError if it is wrong."""
    settings = check(SlurmSettings, read_yaml(path), path)
    if not settings.names_a_network:
        log.warning("%s names no `interface`, so only jobs on this machine can reach the scheduler.", path)
    if not (settings.protocol or "").startswith("tls") and not settings.uses_temporary_keys:
        log.warning("%s turns TLS off, so anyone who can reach the scheduler can run code as you.", path)
    return settings
