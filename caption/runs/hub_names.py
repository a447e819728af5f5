"""Tell the name of a repository on the Hugging Face Hub from a relative path."""

import os
import re
from pathlib import Path
from typing import NamedTuple

HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(?:@(?P<revision>.+))?", re.ASCII)


class HubName(NamedTuple):
    repository: str
    revision: str | None


def as_hub_name(name: str, folder: Path = Path()) -> HubName | None:
    """`OWNER/NAME`, with an optional `@REVISION`, is a name on the Hub unless `folder` holds something called OWNER.

    So a slip in `runs/first` is never sent to the Hub, and never answered by a stranger's run.
    """
    parts = HUB_NAME.fullmatch(name)
    if parts is None or os.path.lexists(folder / parts["owner"]):
        return None
    return HubName(parts["repository"], parts["revision"])
