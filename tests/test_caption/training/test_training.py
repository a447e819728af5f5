import dataclasses
import json
import shutil

import numpy as np
import pytest
import torch
from making import SMALL, extract, run, write_video, write_videos
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import caption
import featurize
from caption.models import MODELS
from caption.runs.retrieval import Retriever
from caption.runs.run import load_run
from caption.runs.settings import PRESETS, train_settings
from featurize import Features, InputError, open_store


def right(folder, store, *others, **search):
    truth = {clip.id: clip.captions[1] for clip in open_store(store).clips("test")}
    return np.mean([found.text == truth[found.id] for found in caption.load(folder, *others, **search).decode(store)])


@pytest.mark.parametrize("model", MODELS)
def test_every_model_learns(world, tmp_path, model):
    caption.train(world, tmp_path / "run", model=model, **SMALL)
    assert right(tmp_path / "run", world) > 0.9
    assert caption.explain(tmp_path / "run", world, limit=2)["clips"][0]["words"][0]["word"] == "a"


def test_sound_is_named_only_with_sound(world, trained, tmp_path):
    caption.train(world, tmp_path / "run", features="picture", **SMALL)
    assert right(tmp_path / "run", world) < 0.6 < right(trained, world)
    table = json.loads(run("caption", "explain", trained, "--store", world, "--json").stdout)["words_by_modality"]
    weights = {entry["word"]: entry["weight"] for entry in table["mfcc"]}
    assert min(weights[word] for word in ("hums", "whistles", "beeps")) > max(
        weights[word] for word in ("red", "green", "blue")
    )
    assert "picture at" in run("caption", "explain", trained, "--store", world, "--limit", 1).stdout


@pytest.mark.parametrize(
    "changes",
    [
        {"optimizer": "rmsprop", "l2": 1e-5, "learning_rate": 0.005},
        {"optimizer": "adadelta", "learning_rate": None, "select": "cider"},
        {
            "averaging": 0.9,
            "label_smoothing": 0.1,
            "frame_dropout": 0.2,
            "modality_dropout": 0.1,
            "absent": "mask",
        },
    ],
    ids=["rmsprop", "adadelta", "regularised"],
)
def test_a_resumed_run_equals_an_unbroken_one(world, tmp_path, changes):
    settings = SMALL | changes | {"epochs": 3}
    caption.train(world, tmp_path / "whole", **settings, self_critical_epochs=2)
    for steps in ({"epochs": 1}, {"self_critical_epochs": 1}, {"self_critical_epochs": 2}):
        history = caption.train(world, tmp_path / "broken", **settings | steps)
    caption.train(world, tmp_path / "other", **settings, seed=1)
    whole, broken, other = (
        (tmp_path / name / "weights.safetensors").read_bytes() for name in ("whole", "broken", "other")
    )
    assert whole == broken != other and [entry["stage"] for entry in history] == ["teacher"] * 3 + ["self-critical"] * 2


def test_self_critical_training_raises_the_reward(world, tmp_path):
    history = caption.train(
        world,
        tmp_path / "run",
        **SMALL | {"epochs": 1, "learning_rate": 0.008},
        self_critical_epochs=8,
        self_critical_rate=0.01,
    )
    assert history[-1]["val_cider"] > history[0]["val_cider"] + 1


def test_stops_early_and_keeps_the_best(world, tmp_path):
    history = caption.train(
        world, tmp_path / "run", **SMALL | {"epochs": 40, "patience": 1, "learning_rate": 0.2}, tensorboard=True
    )
    assert len(history) < 40 and [entry["best"] for entry in history[-2:]] == [True, False]
    logged = EventAccumulator(str(tmp_path / "run/tensorboard")).Reload().Scalars("val_loss")
    assert [event.value for event in logged] == pytest.approx([entry["val_loss"] for entry in history])


def test_normalisation_comes_from_the_training_set(world, trained):
    store, model = open_store(world), load_run(trained, "cpu").model
    rows = np.concatenate([store.read("mfcc", clip.id).values for clip in store.clips("train")])
    assert model.modalities[0].sound and model.encoders[0].blstm and not model.encoders[1].blstm
    np.testing.assert_allclose(model.prepare.normalizers[0].mean, rows.mean(0), atol=1e-5)
    np.testing.assert_allclose(model.prepare.normalizers[0].std, rows.std(0), atol=1e-5)


@pytest.mark.parametrize("search", [{"beam": 4}, {"consensus": 30}])
def test_a_caption_does_not_depend_on_its_batch(world, trained, search):
    describer = caption.load(trained, **search)
    for together in describer.decode(world)[::5]:
        (alone,) = describer.decode(world, ids=[together.id])
        assert alone.text == together.text and alone.alternatives[0][1] == pytest.approx(
            together.alternatives[0][1], abs=1e-4
        )
    assert right(trained, world, trained, **search) > 0.9


def test_the_commands_from_a_packed_store(world, tmp_path):
    store, folder, out = tmp_path / "world.zip", tmp_path / "run", tmp_path / "p.json"
    featurize.pack(world, store)
    (tmp_path / "small.yaml").write_text(json.dumps(SMALL))
    run(
        "caption",
        "train",
        "--store",
        store,
        "--out",
        folder,
        "--config",
        tmp_path / "small.yaml",
        "--set",
        "search.beam=2",
    )
    moved = shutil.move(folder, tmp_path / "moved")
    assert (
        "test: 18 of 18 clips" in run("caption", "decode", moved, "--store", store, "--n-best", 3, "--out", out).stderr
    )
    assert [len(entry["n_best"]) for entry in json.loads(out.read_text())] == [3] * 18
    assert json.loads(run("caption", "evaluate", out, "--store", store, "--json", "--no-meteor").stdout)["BLEU-4"] > 0.9
    assert "+0.0%" in run("caption", "compare", out, moved, "--store", store, "--no-meteor").stdout


def test_mistakes(world, trained, tmp_path):
    def train(*more, out=tmp_path / "run"):
        return run("caption", "train", "--store", world, "--out", out, *more, status=2).stderr

    assert "Did you mean 'picture'" in train("--features", "pictrue")
    assert "Did you mean 'seq2seq'" in train("--model", "seq2sek")
    assert "Did you mean 'dropout'" in train("--set", "dropuot=0")
    assert "Did you mean 'kim2020'" in train("--preset", "kim202")
    assert "--set retrieval.siglip=0" in train("--preset", "best")
    assert "would keep none" in train("--set", "select=loss", "--set", "self_critical_epochs=1")
    assert "holds another run" in train(out=trained)
    (tmp_path / "notes.txt").touch()
    assert "is not a run" in train(out=tmp_path)
    assert (
        "was imported" in run("caption", "decode", trained, "--video", write_video(tmp_path / "a.mp4"), status=2).stderr
    )
    damaged = shutil.copytree(trained, tmp_path / "damaged") / "weights.safetensors"
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"\1")
    assert "damaged" in run("caption", "decode", damaged.parent, "--store", world, status=2).stderr


def test_without_a_validation_split(world, tmp_path):
    clips = [dataclasses.replace(clip, split="train") for clip in open_store(world).clips()]
    featurize.import_features(world.parent / "mfcc.npz", "mfcc", tmp_path / "s", clips)
    result = run(
        "caption",
        "train",
        "--store",
        tmp_path / "s",
        "--out",
        tmp_path / "run",
        "--epochs",
        1,
        "--set",
        "hidden=8",
    )
    assert "held out" in result.stderr and len(load_run(tmp_path / "run", "cpu").held_out) == 9


def test_presets_and_glove(world, tmp_path):
    assert all(train_settings(path.stem, None, {}).model in MODELS for path in PRESETS.glob("*.yaml"))
    glove = tmp_path / "glove.txt"
    glove.write_text(
        "".join(f"{word} {' '.join([value] * 300)}\n" for word, value in [("ball", "0.5"), ("red", "-1"), ("x", "1")])
    )
    history = caption.train(
        world, tmp_path / "run", preset="kim2020", glove=str(glove), epochs=2, hidden=8, projection=8
    )
    loaded = load_run(tmp_path / "run", "cpu")
    assert [entry["learning_rate"] for entry in history] == pytest.approx([1e-3, 1e-5])
    assert loaded.model.embedding.weight[loaded.vocabulary.numbers["ball"]].tolist() == pytest.approx(
        [0.5] * 300, abs=0.01
    )
    with pytest.raises(InputError, match="line 1: it has 300 values"):
        caption.train(world, tmp_path / "other", glove=str(glove))


def test_experiments_skip_what_is_finished(world, tmp_path):
    plan = {
        "settings": SMALL | {"epochs": 6},
        "seeds": [1, 2],
        "experiments": {"V": {"features": ["picture"]}, "AV": None},
    }
    (tmp_path / "plan.yaml").write_text(json.dumps(plan))
    command = [
        "experiment",
        tmp_path / "plan.yaml",
        "--store",
        world,
        "--out",
        tmp_path / "runs",
        "--no-meteor",
        "--json",
    ]
    first, again = run("caption", *command), run("caption", *command)
    cell = json.loads(first.stdout)["systems"]["AV"]["CIDEr"]
    assert cell["runs"] == 2 and cell["P"] > 0 and again.stdout == first.stdout and "Epoch" not in again.stderr
    (tmp_path / "plan.yaml").write_text(
        json.dumps({"settings": SMALL | {"epochs": 1}, "folds": 2, "experiments": {"AV": None}})
    )
    assert json.loads(run("caption", *command).stdout)["clips"] == 72  # training and validation clips, and no test clip


@pytest.mark.parametrize(("plan", "given"), [({"settings": {"seed": 7}}, {}), ({"seeds": [1, 2]}, {"seed": 7})])
def test_an_experiment_takes_the_seed_setting(world, tmp_path, plan, given):
    (tmp_path / "plan.yaml").write_text(json.dumps(plan | {"experiments": {"AV": SMALL | {"epochs": 1}}}))
    caption.run_experiments(tmp_path / "plan.yaml", world, tmp_path / "runs", meteor=False, **given)
    assert [load_run(folder, "cpu").settings.seed for folder in (tmp_path / "runs").iterdir()] == [7]


@pytest.mark.parametrize(("name", "rows"), [("hori-table1", 4), ("hori-table2", 4), ("kim-table1", 6)])
def test_the_papers_tables(world, tmp_path, name, rows):
    for feature in ("vgg16", "c3d", "mfcc", "i3d"):
        featurize.import_features(
            world.parent / "picture.npz", feature, tmp_path / "s", open_store(world).clips()[54:76]
        )
    tiny = {
        "hidden": 8,
        "projection": 8,
        "attention": 8,
        "embedding": 8,
        "epochs": 1,
        "min_count": 1,
        "search.max_words": 4,
    }
    assert len(caption.run_experiments(name, tmp_path / "s", tmp_path / "runs", meteor=False, **tiny).systems) == rows


def test_a_feature_that_no_training_clip_has_is_left_out(tmp_path, pipeline):
    videos, store, folder = write_videos(tmp_path / "videos", 10, sound=False), tmp_path / "s", tmp_path / "run"
    (videos / "captions.csv").write_text("video,caption\n" + "".join(f"v{n:03d},clip w{n}\n" for n in range(10)))
    extract(videos, "--pipeline", pipeline, "--out", store, "--precision", "fast")
    command = ["caption", "train", "--store", store, "--set", "hidden=8", "--epochs"]
    for epochs in (1, 2):
        assert "row of loudness, so the model leaves it out" in run(*command, epochs, "--out", folder).stderr
    assert list(load_run(folder, "cpu").recipes) == ["cells"]
    assert load_run(folder, "cpu").recipes["cells"].notes["precision"] == "fast"
    assert (
        "lack a picture or sound" in run(*command, 1, "--features=loudness", "--out", tmp_path / "b", status=2).stderr
    )


def test_retrieval_never_gives_a_clip_its_own_captions():
    vectors = np.random.default_rng(0).normal(size=(5, 16))
    vectors[3] = vectors[0] + vectors[3] / 5
    retriever = Retriever(
        {f"c{n}": [f"of {n}"] * 2 for n in range(5)},
        {"clips/f": vectors, "captions/f": vectors.repeat(2, 0)},
        {"f": 1},
    )

    def nearest(clip_id, vector):
        return [
            retriever.texts[n]
            for n in retriever.nearest(clip_id, {"f": Features(vector[None], np.zeros((1, 2)))}, 99)[0]
        ]

    assert nearest(None, vectors[0] + vectors[1] / 20)[0] == "of 0"
    for found in (nearest("c0", vectors[0] + vectors[1] / 20), nearest(None, vectors[0])):
        assert found[0] == "of 3" and "of 0" not in found


def test_retrieval_discounts_a_caption_that_is_near_to_every_clip():
    rng = np.random.default_rng(0)
    clips = rng.normal(size=(200, 32)) * [4, *[1] * 31]
    texts = clips + rng.normal(size=clips.shape)
    texts[0] = np.eye(32)[0]  # the direction that clips differ in most
    arrays = {"clips/f": clips, "captions/f": texts}
    queries = [{"f": Features(row[None], np.zeros((1, 2)))} for row in rng.normal(size=(100, 32)) * [4, *[1] * 31]]

    def times_found(**more):
        retriever = Retriever({f"c{n}": ["a"] for n in range(200)}, arrays | more, {"f": 1})
        return sum(0 in retriever.nearest(None, query, 10)[0] for query in queries)

    assert times_found() < times_found(hubness=np.zeros(200)) * 0.7


def test_raw_video_and_subtitles(tmp_path, pipeline):
    videos, store, folder = write_videos(tmp_path / "videos", 12, frames=20), tmp_path / "s", tmp_path / "run"
    (videos / "captions.csv").write_text(
        "video,caption,split\n" + "".join(f"v{n:03d},clip <i> w{n},train\n" for n in range(12))
    )
    extract(videos, "--pipeline", pipeline, "--out", store)
    caption.train(store, folder, **SMALL | {"epochs": 30, "select": "last"})
    stored = run("caption", "decode", folder, "--store", store, "--split", "train").stdout
    assert run("caption", "decode", folder, "--video", videos).stdout == stored
    assert len({entry["caption"] for entry in json.loads(stored)}) > 5
    assert caption.load(folder).caption(videos / "v003.mp4") == json.loads(stored)[3]["caption"]
    subtitles = run("caption", "decode", folder, "--video", videos / "v000.mp4", "--every", 1).stdout
    assert (
        subtitles.startswith("1\n00:00:00,000 --> 00:00:01,000\nclip")
        and "3\n00:00:02,000 --> 00:00:02,500\n" in subtitles
    )
    (videos / "empty.mp4").touch()
    run(
        "caption",
        "decode",
        folder,
        "--video",
        videos,
        "--every",
        2,
        "--format",
        "vtt",
        "--out",
        tmp_path / "vtt",
        status=1,
    )
    text = (tmp_path / "vtt/v011.vtt").read_text()
    assert text.startswith("WEBVTT\n\n1\n00:00:00.000 --> 00:00:02.500\n") and "&lt;i&gt;" in text
    archive = shutil.make_archive(tmp_path / "two", "zip", write_videos(tmp_path / "two", 2))
    timed = ["caption", "decode", folder, "--video", archive, "--every", 1, "--out"]
    assert "a subtitle file each" in run(*timed, tmp_path / "two.srt", status=2).stderr
    run(*timed, tmp_path / "srt")
    assert sorted(path.name for path in (tmp_path / "srt").iterdir()) == ["v000.srt", "v001.srt"]
    pipeline.write_text(pipeline.read_text().replace("faults: true", "faults: true, fps: 2"))
    extract(videos / "v000.mp4", "--pipeline", pipeline, "--out", tmp_path / "other")
    assert "fps: 2.0 against 4" in run("caption", "decode", folder, "--store", tmp_path / "other", status=2).stderr


def test_subtitles_are_of_one_timed_video():
    cue = caption.Caption("a", "a dog", start=3599.9996, end=3601.25)
    assert caption.to_subtitles([cue]) == "1\n01:00:00,000 --> 01:00:01,250\na dog\n\n"
    for arguments, message in [
        (([cue], "webvtt"), "Did you mean 'vtt'"),
        (([caption.Caption("a", "a dog")],), "timed captions"),
        (([cue, dataclasses.replace(cue, id="b")],), "are of a, b"),
    ]:
        with pytest.raises(InputError, match=message):
            caption.to_subtitles(*arguments)


def test_the_filmstrip_weighs_features_that_share_one_attention(world, tmp_path):
    word = {"word": "a", "time": {"picture": [0.9, 0], "mfcc": [0, 0.1]}}
    clip = {"id": "c00", "caption": "a", "words": [word], "fta": None}
    clip["times"] = dict.fromkeys(word["time"], ((0, 1), (7, 8)))
    explanation = {"run": "r", "store": world, "model": "temporal-attention", "log": [], "words_by_modality": {}}
    caption.write_report(explanation | {"clips": [clip]}, tmp_path / "page.html")
    assert json.dumps([0.9, *[0.0] * 6, 0.1]) in (tmp_path / "page.html").read_text()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")
@pytest.mark.parametrize("model", MODELS)
def test_on_a_gpu(world, tmp_path, model):
    for name in ("a", "b"):
        caption.train(world, tmp_path / name, model=model, device="cuda", self_critical_epochs=1, **SMALL)
    assert (tmp_path / "a/weights.safetensors").read_bytes() == (tmp_path / "b/weights.safetensors").read_bytes()
    assert right(tmp_path / "a", world, device="cuda") > 0.9 and right(tmp_path / "a", world, device="cpu") > 0.9
