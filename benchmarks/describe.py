"""Measure `caption describe` on the training and validation clips of an MSR-VTT folder.

    python benchmarks/describe.py choose DATA CLIPS --count 50      link so many clips into the folder CLIPS
    python benchmarks/describe.py choose-nobody DATA CLIPS      the training clips whose references hardly name a person
    python benchmarks/describe.py people OUT.json...            how many captions name a person
    python benchmarks/describe.py unchecked CLIPS OUT.json      the default captions without `check_people`
    python benchmarks/describe.py time CLIPS OUT.json [OPTIONS]     time `caption describe`, as a whole process
    python benchmarks/describe.py time-loop CLIPS OUT.json [OPTIONS]    the same for describe_loop.py
    python benchmarks/describe.py score DATA OUT.json...            METEOR, CIDEr, and how specific the captions are
    python benchmarks/describe.py same A.json B.json                how many first sentences are equal

DATA holds `videodatainfo.json` and `videos/`. `score` needs scikit-learn, Java and the meteor extra.
"""

import json
import random
import re
import sys
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
from measure import machine, measure

import caption
import featurize
from featurize.extractors.text.people import PERSON
from featurize.extractors.text.sentences import as_sentence, first_sentence

CANDIDATE_CLIPS = 197  # among which a caption must pick out its own
# In references, these stand for a person too.
PERSON_IN_A_REFERENCE = re.compile(
    rf"{PERSON.pattern}|\b(?:bab(?:y|ies)|somebody|he|she|his|her|players?|singers?|crowd|couple|teams?|band)\b",
    re.IGNORECASE,
)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
PASS_OPTIONS_ON = {"ignore_unknown_options": True}


def shuffled_references(data: Path) -> dict[str, list[str]]:
    """The captions of the clips that are not for testing, in a fixed random order of the clips."""
    annotations = json.loads((data / "videodatainfo.json").read_text())
    captions = defaultdict(list)
    for sentence in annotations["sentences"]:
        captions[sentence["video_id"]].append(sentence["caption"])
    ids = sorted(video["video_id"] for video in annotations["videos"] if video["split"] != "test")
    random.Random(0).shuffle(ids)
    return {clip_id: captions[clip_id] for clip_id in ids}


def read_captions(path: Path) -> dict[str, str]:
    return {entry["image_id"]: entry["caption"] for entry in json.loads(path.read_text())}


def ranks_of_own_clips(captions: dict[str, str], references: dict[str, list[str]]) -> np.ndarray:
    """The rank of each caption's clip, by the TF-IDF cosine of the caption with each clip's references."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    candidates = list(dict.fromkeys([*captions, *references]))[: max(CANDIDATE_CLIPS, len(captions))]
    vectorizer = TfidfVectorizer(sublinear_tf=True)
    documents = vectorizer.fit_transform(" ".join(references[clip_id]) for clip_id in candidates)
    cosines = (vectorizer.transform(captions.values()) @ documents.T).toarray()
    return (cosines >= cosines.diagonal()[:, None]).sum(1)


def opening(text: str) -> str:
    return as_sentence(first_sentence(text))


def report_time(*command: object) -> None:
    measured = measure(*command)
    print(f"{measured.seconds:.1f} s, largest process {measured.peak_bytes / 1e9:.1f} GB; {machine()}")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("data", type=FOLDER)
@click.argument("clips", type=Path)
@click.option("--count", default=50)
@click.option("--skip", default=0, help="Leave out the first so many, on which settings were chosen.")
def choose(data: Path, clips: Path, count: int, skip: int) -> None:
    clips.mkdir(parents=True)
    for clip_id in list(shuffled_references(data))[skip : skip + count]:
        (clips / f"{clip_id}.mp4").symlink_to((data / "videos" / f"{clip_id}.mp4").resolve())


@main.command()
@click.argument("data", type=FOLDER)
@click.argument("clips", type=Path)
@click.option("--least", default=0, help="Of a clip's 20 references, at least so many name a person.")
@click.option("--most", default=3)
def choose_nobody(data: Path, clips: Path, least: int, most: int) -> None:
    videos = json.loads((data / "videodatainfo.json").read_text())["videos"]
    references = shuffled_references(data)
    clips.mkdir(parents=True)
    for clip_id in (video["video_id"] for video in videos if video["split"] == "train"):
        if least <= sum(bool(PERSON_IN_A_REFERENCE.search(text)) for text in references[clip_id]) <= most:
            (clips / f"{clip_id}.mp4").symlink_to((data / "videos" / f"{clip_id}.mp4").resolve())


@main.command()
@click.argument("files", nargs=-1, type=FILE)
def people(files: tuple[Path, ...]) -> None:
    for path in files:
        texts = read_captions(path).values()
        print(f"{path.name}: {sum(bool(PERSON.search(text)) for text in texts)} of {len(texts)} captions name a person")


@main.command()
@click.argument("clips", type=FOLDER)
@click.argument("out", type=Path)
@click.option("--precision", default="fast")
def unchecked(clips: Path, out: Path, precision: str) -> None:
    featurizer = featurize.Featurizer({"text": {"extractor": "captioner", "check_people": False}}, precision=precision)
    captions = []
    for clip, rows in featurizer.each(sorted(clips.iterdir())):
        if isinstance(rows, featurize.ClipError):
            raise rows
        captions.append(caption.Caption(clip.id, rows["text"].values[0]))
    out.write_text(caption.to_json(captions))


@main.command("time", context_settings=PASS_OPTIONS_ON)
@click.argument("clips", type=FOLDER)
@click.argument("out")
@click.argument("options", nargs=-1)
def time_describe(clips: Path, out: str, options: tuple[str, ...]) -> None:
    report_time(sys.executable, "-m", "caption", "describe", clips, "--out", out, *options)


@main.command(context_settings=PASS_OPTIONS_ON)
@click.argument("clips", type=FOLDER)
@click.argument("out")
@click.argument("options", nargs=-1)
def time_loop(clips: Path, out: str, options: tuple[str, ...]) -> None:
    report_time(sys.executable, Path(__file__).with_name("describe_loop.py"), clips, out, *options)


@main.command()
@click.argument("data", type=FOLDER)
@click.argument("files", nargs=-1, type=FILE)
def score(data: Path, files: tuple[Path, ...]) -> None:
    references = shuffled_references(data)
    for path in files:
        captions = read_captions(path)
        own_references = {clip_id: references[clip_id] for clip_id in captions}
        scores = caption.evaluate(captions, own_references, meteor=True)
        ranks = ranks_of_own_clips(captions, references)
        words = np.mean([len(text.split()) for text in captions.values()])
        whole = sum(text.rstrip('"').endswith((".", "!", "?")) for text in captions.values())
        print(
            f"{path.name}: {len(captions)} clips, METEOR {scores['METEOR']:.3f}, CIDEr {scores['CIDEr']:.3f},"
            f" own clip first {np.mean(ranks == 1):.0%}, mean reciprocal rank {np.mean(1 / ranks):.3f},"
            f" {words:.0f} words, {whole} whole sentences"
        )


@main.command()
@click.argument("files", nargs=2, type=FILE)
def same(files: tuple[Path, Path]) -> None:
    first, second = map(read_captions, files)
    differing = [clip_id for clip_id in first if opening(first[clip_id]) != opening(second[clip_id])]
    for clip_id in differing:
        print(clip_id, first[clip_id], second[clip_id], sep="\n  ")
    print(f"{len(first) - len(differing)} of {len(first)} first sentences are equal")


if __name__ == "__main__":
    main()
