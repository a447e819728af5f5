"""Check a sentence that names a person against the frames, because a small model sees people where there are none."""

import re
from collections.abc import Mapping

from featurize.extractors.text.captions import Viewing, has_second_sentence, is_endless
from featurize.extractors.text.sentences import as_sentence, first_sentence

PERSON = re.compile(
    r"\b(?:persons?|people|m[ae]n|wom[ae]n|boys?|girls?|guys?|lady|ladies|child|children|kids?|someone|individuals?"
    r"|chefs?)\b",
    re.IGNORECASE,
)
QUESTION = "Is there a person in this video? Answer yes or no."
PROMPT_WITHOUT_PEOPLE = "There are no people in this video. In a few words, what does it show?"


def without_invented_people(viewing: Viewing, sentences: Mapping[int, str], max_tokens: int) -> dict[int, str]:
    """A new sentence for each clip whose own names a person that the model denies seeing, by its place in the batch.

    A model that names one even after it is told that there is none has seen one, and its first sentence stands.
    """
    questions = {place: QUESTION for place, sentence in sentences.items() if PERSON.search(sentence)}
    replies = viewing.ask_again(questions, max_tokens=1)
    prompts = {place: PROMPT_WITHOUT_PEOPLE for place, reply in replies.items() if reply.text.lower() == "no"}
    corrected = {}
    for place, answer in viewing.ask_again(prompts, max_tokens, is_enough=has_second_sentence).items():
        sentence = as_sentence(first_sentence(answer.text))
        if sentence and not is_endless(answer) and not PERSON.search(sentence):
            corrected[place] = sentence
    return corrected
