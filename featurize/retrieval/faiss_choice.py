"""Whether FAISS is used for a large store."""

import importlib.util
import logging
import sys

from featurize.errors import counted

log = logging.getLogger(__name__)


def may_use_faiss(count: int, noun: str) -> bool:
    """To compare so many things. Warns where it would help and is not installed.

    On macOS, FAISS and PyTorch each bring a copy of OpenMP, and a process that loads both crashes. The user's own
    program may import PyTorch at any time, so FAISS is never imported there.
    """
    if sys.platform == "darwin":
        return False
    if importlib.util.find_spec("faiss"):
        return True
    advice = 'run this in the project\'s folder: pip install ".[search]"'
    log.warning("To compare %s more quickly, %s", counted(count, noun), advice)
    return False
