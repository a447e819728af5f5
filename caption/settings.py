"""The settings' former place. They are in `caption.runs.settings`."""

from caption.runs.settings import SearchSettings as SearchSettings
from caption.runs.settings import TrainSettings as TrainSettings
