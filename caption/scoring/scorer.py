"""Score any number of systems against the references of the same clips."""

import logging
import unicodedata
from collections.abc import Mapping

import numpy as np

from caption.scoring.references import GroundTruth
from caption.text.metrics import meteor
from caption.text.metrics.bleu import bleu
from caption.text.metrics.cider import cider
from caption.text.metrics.ngrams import Corpus
from caption.text.metrics.rouge import rouge_l
from caption.text.metrics.statistics import Candidates, ClipStatistics, References
from caption.text.tokens import NON_LATIN_LETTER, UNSEGMENTED_SENTENCE, Tokenizer, mostly_match
from featurize import InputError
from featurize.errors import counted, some

log = logging.getLogger(__name__)
Metrics = dict[str, ClipStatistics]  # by name


def compute_metrics(candidates: Candidates, references: References, with_meteor: bool = False) -> Metrics:
    corpus = Corpus(candidates, references)
    metrics = bleu(corpus)
    if with_meteor:
        metrics["METEOR"] = meteor.meteor(candidates, references)
    metrics["ROUGE-L"] = rouge_l(candidates, references)
    metrics["CIDEr"] = cider(corpus)
    return metrics


def scores_by_metric(rounds: list[Metrics]) -> dict[str, list[float]]:
    """Each metric's score in each round."""
    return {name: [metrics[name].score() for metrics in rounds] for name in rounds[0]}


def confidence_interval(resampled: np.ndarray) -> list[float]:
    """The 95% percentile interval."""
    return np.percentile(resampled, [2.5, 97.5]).tolist()


def _use_meteor(wanted: bool | None, non_latin: bool) -> bool:
    """None means: where it is installed, and the captions may be English."""
    if wanted is False:
        return False
    if non_latin and not wanted:
        log.info("METEOR is left out, because its stems and synonyms are English.")
        return False
    if not meteor.available():
        if wanted:
            raise InputError(meteor.INSTALL_ADVICE)
        log.info(meteor.INSTALL_ADVICE)
        return False
    if non_latin:
        log.warning("METEOR's stems and synonyms are English, and these captions are not.")
    return True


class Scorer:
    """Holds the tokens of the references of `clips`."""

    def __init__(self, truth: GroundTruth, clips: list[str], segmented: bool, meteor: bool | None) -> None:
        self.clips = clips
        self.tokenizer = Tokenizer.choose(segmented)
        self.references = [[self.tokens(text) for text in truth.captions[clip]] for clip in clips]
        first_references = [truth.captions[clip][0] for clip in clips]
        self._check_segmented("references", first_references)
        self.non_latin = mostly_match(NON_LATIN_LETTER, first_references)
        self.with_meteor = _use_meteor(meteor, self.non_latin)

    @property
    def has_human_score(self) -> bool:
        return any(len(group) > 1 for group in self.references)

    def candidates(self, predicted: Mapping[str, str]) -> Candidates:
        """The tokens of a system's prediction for each clip."""
        texts = [predicted[clip] for clip in self.clips]
        if mostly_match(NON_LATIN_LETTER, texts) != self.non_latin:
            log.warning("The predictions and the references are in different scripts. Are they of one language?")
        self._check_segmented("predictions", texts)
        candidates = [self.tokens(text) for text in texts]
        if empty := [clip for clip, tokens in zip(self.clips, candidates) if not tokens]:
            log.warning("The prediction has no word for %s (%s).", counted(len(empty), "clip"), some(empty, 3))
        return candidates

    def metrics(self, candidates: Candidates) -> Metrics:
        return compute_metrics(candidates, self.references, self.with_meteor)

    def single_reference_rounds(self, candidates: Candidates) -> list[Metrics]:
        """In round k each clip has its k-th reference alone. A clip with fewer starts again."""
        rounds = []
        for index in range(max(map(len, self.references))):
            references = [[group[index % len(group)]] for group in self.references]
            rounds.append(compute_metrics(candidates, references, self.with_meteor))
        return rounds

    def human_scores(self) -> dict[str, float]:
        """In round k each clip's k-th reference is scored against its others. A clip with fewer starts again."""
        if not self.has_human_score:
            raise InputError("The human score needs clips with at least two references.")
        groups = [group for group in self.references if len(group) > 1]
        rounds = []
        for index in range(max(map(len, groups))):
            others = [list(group) for group in groups]
            left_out = [group.pop(index % len(group)) for group in others]
            rounds.append(compute_metrics(left_out, others, self.with_meteor))
        return {name: float(np.mean(scores)) for name, scores in scores_by_metric(rounds).items()}

    def _check_segmented(self, what: str, texts: list[str]) -> None:
        if self.tokenizer is Tokenizer.SEGMENTED and mostly_match(UNSEGMENTED_SENTENCE, texts):
            raise InputError(
                f"Most {what} have no spaces, so with `segmented=True` each would be one word. Score without it."
            )

    def tokens(self, text: str) -> list[str]:
        """The tokens that a sentence is scored by."""
        # An accented letter may be saved as one code point or as two, and is the same letter.
        return self.tokenizer.split(unicodedata.normalize("NFC", text))
