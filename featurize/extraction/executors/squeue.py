"""Ask SLURM's `squeue` what has become of jobs."""

import subprocess
from collections.abc import Sequence

from featurize.errors import Error, error_message

SQUEUE_SECONDS = 60
FORGOTTEN = "ENDED"  # our word for a job that SLURM no longer lists; it forgets one some minutes after its end
# No worker will come from a job in one of these states.
FINAL_STATES = frozenset(
    "BOOT_FAIL CANCELLED COMPLETED COMPLETING DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT".split()
) | {FORGOTTEN}


class SqueueError(Error):
    """`squeue` gave no answer, so nothing is known of the jobs."""


def job_states(job_ids: Sequence[str]) -> dict[str, str]:
    """The state of each job, such as "PENDING" or "TIMEOUT", by its id. Raises SqueueError."""
    command = ["squeue", "--noheader", "--states=all", "--format=%F %T", "--jobs", ",".join(job_ids)]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=SQUEUE_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SqueueError(error_message(error)) from error
    if answer.returncode != 0 and "Invalid job id" not in answer.stderr:  # which it says of a forgotten job
        raise SqueueError(answer.stderr.strip() or f"exit status {answer.returncode}")

    states = dict.fromkeys(job_ids, FORGOTTEN)
    for line in answer.stdout.splitlines():
        job_id, _, state = line.strip().partition(" ")
        # A job array has a line for each of its members, and lives as long as one of them does.
        if job_id in states and states[job_id] in FINAL_STATES:
            states[job_id] = state
    return states
