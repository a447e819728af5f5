"""The durations that files declare, read in a child process so that no file can crash or hang the caller."""

import json
import subprocess
import sys
from collections.abc import Sequence


def declared_seconds(locations: Sequence[str], timeout: float) -> dict[str, float]:
    """Leaves out the files that declare none, and those not reached in time."""
    command = [sys.executable, "-P", "-m", __name__]
    try:
        output = subprocess.run(
            command, input=json.dumps(locations).encode(), capture_output=True, timeout=timeout
        ).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    return {location: float(line) for location, line in zip(locations, output.split(b"\n")[:-1]) if line.strip()}


def _main() -> None:
    from featurize.media.container import open_media

    for location in json.load(sys.stdin):
        try:
            with open_media(location) as media:
                print(media.declared_seconds or "", flush=True)
        except Exception:  # noqa: BLE001  (the boundary around one clip; extraction reports the cause)
            print(flush=True)


if __name__ == "__main__":
    _main()
