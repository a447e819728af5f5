"""A trained run, or an ensemble, as an extractor that reads a clip's stored features and gives its caption."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from caption.inference.captions import written_json
from caption.inference.describer import clips_per_batch, load, search_settings, shared_recipes
from caption.runs.batching import ClipFeatures
from caption.runs.run import read_run
from caption.runs.settings import SearchSettings
from featurize import AllRows, Clip, ClipError, Extractor, Recipe, Runtime, TextRow
from featurize.files.cache import key_of
from featurize.files.documents import PathLike
from featurize.files.locations import absolute


class RunCaptions(Extractor):
    """`runs` are folders. With `with_alternatives`, a row is `written_json` of the caption in place of its text."""

    name = "run-captions"
    role = "caption"

    runs: tuple[str, ...]
    features: tuple[str, ...]
    search: SearchSettings
    moved_weights: dict[str, str] = {}
    with_alternatives: bool = False

    @classmethod
    def of(cls, folders: Sequence[PathLike], weights: Mapping[str, PathLike], search: Mapping[str, Any]) -> Self:
        """The arguments are those of `load`, and so are the errors. No model is loaded."""
        runs = [read_run(folder) for folder in folders]
        return cls(
            runs=tuple(str(run.folder.absolute()) for run in runs),
            features=tuple(shared_recipes(runs)),
            search=search_settings(runs[0], search),
            moved_weights={name: absolute(path) for name, path in weights.items()},
        )

    def needs(self) -> AllRows:
        return AllRows(self.features)

    def takes_clips(self) -> bool:
        return True

    def row_type(self) -> TextRow:
        return TextRow()

    def batch_size(self, device: str) -> int:
        return clips_per_batch(self.search, len(self.runs))

    def recipe(self) -> Recipe:
        """It names no folder: the runs' digests identify them wherever they lie."""
        settings = self.model_dump(mode="json", include={"search", "with_alternatives"})
        return Recipe(self.name, self.version, settings, key_of([read_run(folder).digest for folder in self.runs]))

    def load(self, runtime: Runtime) -> Any:
        # `auto` may have chosen Apple's GPU, where only an engine's networks are checked.
        device = "cpu" if runtime.device == "mps" else runtime.device
        describer = load(self.runs, device=device, weights=self.moved_weights, **self.search.model_dump())

        def compute(batch: Sequence[ClipFeatures], clips: Sequence[Clip]) -> list[str]:
            rows = []
            for clip, caption in zip(clips, describer.from_features(zip(clips, batch))):
                if caption.error:
                    raise ClipError(caption.error.removeprefix(f"{clip.video}: "))
                rows.append(written_json(caption) if self.with_alternatives else caption.text)
            return rows

        return compute
