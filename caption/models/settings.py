"""The settings that every model has. A model with more declares a subclass in its own file."""

from typing import Annotated, Literal

import pydantic

from featurize.files.documents import Settings

MAX_WORDS = 256  # the longest sentence that any setting allows
Share = Annotated[float, pydantic.Field(ge=0, lt=1)]
Size = Annotated[int, pydantic.Field(gt=0, le=8192)]


class ModelSettings(Settings):
    """`docs/settings.md` describes each key."""

    hidden: Size = 512
    embedding: Size = 256
    absent: Literal["zeros", "mask"] = "zeros"
    dropout: Share = 0.4
    frame_dropout: Share = 0
    modality_dropout: Share = 0
