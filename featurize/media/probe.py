"""The durations that files declare, read in a child process so that no file can crash or hang the caller."""

import json
import subprocess
import sys
from collections.abc import Sequence


def declared_seconds(locations: Sequence[str], timeout: float) -> dict[str, float]:
    """The seconds in each file's header, by location. They may be wrong, and serve only to plan the order of work.

    Leaves out the files that declare none or more than the limit, and those not reached within `timeout` seconds.
    """
    command = [sys.executable, "-P", "-m", __name__]
    request = json.dumps(locations).encode()
    try:
        output = subprocess.run(command, input=request, capture_output=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    whole_lines = output.split(b"\n")[:-1]
    return {location: float(line) for location, line in zip(locations, whole_lines) if line.strip()}


def _main() -> None:
    """Prints one line for each location: its seconds, or nothing."""
    from featurize.media.container import MAX_SECONDS, open_media

    for location in json.load(sys.stdin):
        try:
            with open_media(location) as media:
                seconds = media.declared_seconds or 0
        except Exception:  # noqa: BLE001  (the boundary around one clip; extraction reports the cause)
            seconds = 0
        print(seconds if 0 < seconds <= MAX_SECONDS else "", flush=True)


if __name__ == "__main__":
    _main()
