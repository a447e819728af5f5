"""Stand-ins for `sbatch`, `squeue` and `scancel`, which run jobs on this machine."""

import contextlib
import os
import signal

# Job N is described by N.state and N.pid. Its script is read at once, because the caller then deletes it.
SBATCH = """
id=$(flock . sh -c 'echo job >> submitted; wc -l < submitted')
script=$(cat "$1")
echo RUNNING > $id.state
{job}
echo "Submitted batch job $id"
"""
RUN_THE_SCRIPT = """
set -m
(bash -c "$script"; echo COMPLETED > $id.state) > ../slurm-$id.out 2>&1 &
echo $! > $id.pid
"""
SQUEUE = """
for id in $(echo "${@: -1}" | tr , ' '); do
  echo "$id $(cat $id.state)"
done
"""
SCANCEL = """
echo $1 >> cancelled
[ ! -f $1.pid ] || kill -KILL -- -$(cat $1.pid)
rm -f $1.pid
"""


class FakeSlurm:
    """Keeps its commands and its records in `folder`. Jobs' logs go beside that folder."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.set_job(RUN_THE_SCRIPT)
        self.set_command("squeue", SQUEUE)
        self.set_command("scancel", SCANCEL)

    def set_command(self, name, script):
        path = self.folder / name
        path.write_text(f'#!/usr/bin/env bash\ncd "$(dirname "$0")"\n{script}\n')
        path.chmod(0o755)

    def set_job(self, script):
        """What `sbatch` does with a job, whose number is $id."""
        self.set_command("sbatch", SBATCH.format(job=script))

    def lines_of(self, record):
        path = self.folder / record
        return path.read_text().split() if path.exists() else []

    def end_running_jobs(self, state):
        for path in self.folder.glob("*.pid"):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(int(path.read_text()), signal.SIGKILL)
            path.unlink()
            path.with_suffix(".state").write_text(state)
