"""Small stores of imported features, and what tests ask of the runs that are trained on them."""

import multiprocessing

import numpy as np
from making import SMALL

import caption
import featurize

QUICK = SMALL | {"epochs": 1}
ENGLISH = ("a red ball rolls", "a green ball rolls", "a blue ball rolls")
CHINESE = ("一个 红色的 球在滚动。", "一个 绿色的 球在滚动。", "两个 蓝色的 球在滚动。")


def make_clips(sentences=ENGLISH):
    """c00 to c11 train, c12 to c14 validate, and c15 to c20 test. They take the sentences in turn."""
    splits = ["train"] * 12 + ["val"] * 3 + ["test"] * 6
    return [
        featurize.Clip(f"c{number:02d}", split=split, captions=sentences[number % 3 : number % 3 + 1])
        for number, split in enumerate(splits)
    ]


def make_rows(seed=0):
    """Four rows for each clip, which tell its sentence."""
    random = np.random.default_rng(seed)
    return {
        clip.id: (np.eye(6)[number % 3] + random.normal(0, 0.1, (4, 6))).astype("f4")
        for number, clip in enumerate(make_clips())
    }


def import_store(store, rows=None, clips=None, feature="picture", **options):
    source = store.with_name(f"{feature}.npz")
    np.savez(source, **(rows or make_rows()))
    featurize.import_features(source, feature, store, clips or make_clips(), **options)
    return store


def share_right(store, *runs, **search):
    """The share of the test clips that get their last reference, word for word."""
    references = {clip.id: clip.captions[-1] for clip in featurize.open_store(store).clips("test")}
    captions = caption.load(*runs, **search).decode(store)
    return np.mean([own.text == references[own.id] for own in captions])


def beside_a_forked_child(function):
    """What the function returns in this process and in a forked child, which call it at the same time."""
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(function()))
    child.start()
    try:
        return function(), results.get(timeout=120)
    finally:
        child.kill()
        child.join()
