"""Models from a stand-in for the Hugging Face Hub."""

import hashlib
import json
import logging
import shutil

import huggingface_hub
import pytest
from packaging.version import Version

from featurize import Recipe
from featurize.files.cache import write_record
from featurize.files.downloads import WeightsUnavailable
from featurize.files.hub_models import files_from_hub, from_hub, published_config
from test_featurize.files.fixtures import flip_bit
from test_featurize.files.serving import COMMIT

LISTS_ONCE = pytest.mark.xfail(
    Version(huggingface_hub.__version__) < Version("2.1"),
    reason="this client does not ask again for a listing, so the user is told to try again",
    raises=WeightsUnavailable,
    strict=True,
)
MODEL = {"config.json": b'{"size": 1}', "model.safetensors": b"tensors", "preprocessor_config.json": b'{"mean": 4}'}
OTHERS = {
    "pytorch_model.bin": b"pickled",
    "modeling.py": b"code",
    "onnx/model.safetensors": b"other",
    "onnx/config.json": b"{}",
}
TOKENIZER = {"tokenizer_config.json": b"{}", "vocab.json": b"{}", "chat_template.jinja": b"{{ messages }}"}
SUBFOLDERS = {"qformer_tokenizer/vocab.txt": b"words", "1_Pooling/config.json": b"{}"}
UNUSED_FORM = {"model.fp32-00001-of-00001.safetensors": b"twice as large"}
SHARDS = {"pytorch_model-00001-of-00002.bin": b"first", "pytorch_model-00002-of-00002.bin": b"second"}
INDEX = {"pytorch_model.bin.index.json": json.dumps({"weight_map": dict(zip("ab", SHARDS))}).encode()}


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def digest_of(files):
    digests = [hashlib.sha256(files[name]).hexdigest() for name in sorted(files)]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def write_folder(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return str(folder)


def test_only_the_needed_files_come_into_the_users_cache_and_only_once(server, own_cache):
    server.files = MODEL | OTHERS | TOKENIZER | SUBFOLDERS | UNUSED_FORM
    weights = from_hub("some/model")
    assert contents(weights.path) == MODEL | TOKENIZER | SUBFOLDERS
    server.requests.clear()
    assert from_hub("some/model", tokenizer=True) == from_hub("some/model", COMMIT) == weights
    assert server.requests == []
    found = huggingface_hub.try_to_load_from_cache("some/model", "config.json", own_cache / "hub")
    assert found == str(weights.path / "config.json")


def download_as_another_program(server, cache, names):
    for name in names:
        huggingface_hub.hf_hub_download("some/model", name, cache_dir=cache, endpoint=server.url)
    server.requests.clear()


def test_offline_a_model_in_the_users_cache_works_and_another_is_refused(server, own_cache, monkeypatch):
    server.files = MODEL | TOKENIZER
    download_as_another_program(server, own_cache / "hub", MODEL)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert from_hub("some/model").digest == digest_of(MODEL)
    with pytest.raises(WeightsUnavailable, match="HF_HUB_OFFLINE is set"):
        from_hub("some/other")
    assert server.requests == []


@pytest.mark.parametrize("cache", ["hub", "huggingface"], ids=["the user's", "ours"])
@pytest.mark.parametrize("left_out", ["preprocessor_config.json", "tokenizer_config.json"])
def test_what_a_cache_lacks_comes_from_the_same_commit(server, own_cache, cache, left_out):
    server.files = MODEL | TOKENIZER
    download_as_another_program(server, own_cache / cache, server.files.keys() - {left_out})
    weights = from_hub("some/model", tokenizer=True)
    assert contents(weights.path) == server.files and weights.path.is_relative_to(own_cache / cache)
    assert {path for _, path, _ in server.requests if "/resolve/" in path} == {
        f"/some/model/resolve/{COMMIT}/{left_out}"
    }


def test_a_named_cache_gets_the_models_unless_the_hubs_is_named_too(server, own_cache, monkeypatch):
    for name in ("HF_HUB_CACHE", "HF_HOME"):
        monkeypatch.delenv(name, raising=False)
    server.files = MODEL
    assert from_hub("some/model").path.is_relative_to(own_cache / "huggingface")


def test_old_recipes_match_without_the_files_that_were_never_loaded(server, tmp_path):
    server.files = MODEL | UNUSED_FORM
    old = Recipe("hf-image", 1, {}, digest_of(server.files), {"revision": COMMIT})
    weights = from_hub("some/model")
    assert weights.digest == digest_of(MODEL)
    assert weights.matches(old) and from_hub(write_folder(tmp_path / "clone", server.files)).matches(old)
    assert not weights.matches(Recipe("hf-image", 1, {}, digest_of(SHARDS), {"revision": "1" * 40}))
    assert not from_hub(write_folder(tmp_path / "tuned", server.files | {"model.safetensors": b"new"})).matches(old)


@pytest.mark.parametrize("request_number", [1, pytest.param(2, marks=LISTS_ONCE)], ids=["a file", "the listing"])
def test_a_rate_limit_is_waited_out(server, request_number):
    server.files = MODEL
    server.faults = [None] * request_number + [429]
    assert from_hub("some/model").digest == digest_of(MODEL)


def test_files_that_are_not_loaded_are_no_part_of_the_digest(own_cache, tmp_path):
    folder = write_folder(tmp_path / "model", MODEL | TOKENIZER | SHARDS | INDEX | {"pytorch_model.bin": b"pickled"})
    assert from_hub(folder).digest == digest_of(MODEL)


@pytest.mark.parametrize("pickled", [{"pytorch_model.bin": b"pickled"}, SHARDS | INDEX], ids=["whole", "sharded"])
def test_a_model_without_safetensors(server, pickled):
    server.files = {"config.json": b"{}"} | pickled
    assert from_hub("some/model").digest == digest_of(server.files)


def test_a_folder_that_lacks_a_shard_is_refused(own_cache, tmp_path):
    files = {"config.json": b"{}"} | INDEX | dict(list(SHARDS.items())[:1])
    with pytest.raises(WeightsUnavailable, match="lacks pytorch_model-00002"):
        from_hub(write_folder(tmp_path / "model", files))


def test_a_download_that_was_cut_off_is_not_taken_for_a_whole_model(server):
    server.files = {"config.json": b"{}", "preprocessor_config.json": b"{}"} | INDEX | dict(list(SHARDS.items())[:1])
    with pytest.raises(WeightsUnavailable, match="404"):
        from_hub("some/model")
    server.files |= SHARDS
    assert contents(from_hub("some/model").path) == server.files
    assert [server.downloads_of(name) for name in SHARDS] == [1, 1]


@pytest.mark.parametrize("is_from_an_earlier_release", [False, True])
def test_damaged_tensors_are_downloaded_again(server, own_cache, is_from_an_earlier_release):
    server.files = MODEL
    snapshot = from_hub("some/model").path
    if is_from_an_earlier_release:  # which kept plain files, each with a record of its digest
        shutil.copytree(own_cache / "hub", own_cache / "huggingface", ignore=shutil.ignore_patterns("blobs"))
        snapshot = own_cache / "huggingface" / snapshot.relative_to(own_cache / "hub")
        shutil.rmtree(own_cache / "hub")
        write_record(snapshot / ".model.safetensors.sha256", hashlib.sha256(MODEL["model.safetensors"]).hexdigest())
    flip_bit(snapshot / "model.safetensors")
    assert from_hub("some/model").digest == digest_of(MODEL)


@pytest.mark.parametrize(("name", "revision"), [("../model", None), ("some/model", "../x"), ("a model", None)])
def test_a_name_that_the_hub_cannot_have_is_refused(server, name, revision):
    with pytest.raises(WeightsUnavailable, match="no name on the Hugging Face Hub"):
        from_hub(name, revision)
    assert server.requests == []


def test_the_users_token_is_sent(server, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "made-up")
    server.files = MODEL
    from_hub("some/model")
    assert server.authorizations == {"Bearer made-up"}


def test_a_refusal_names_the_token(server):
    server.lasting_fault = 401
    with pytest.raises(WeightsUnavailable, match=r"401.*HF_TOKEN"):
        from_hub("some/model")


def test_the_size_is_said_before_the_first_download(server, caplog):
    server.files = MODEL | OTHERS | {"model.safetensors": bytes(2_500_000)}
    with caplog.at_level(logging.INFO, "featurize"):
        from_hub("some/model")
        assert caplog.messages[0].startswith("some/model needs a download of 2.50MB")
        caplog.clear()
        from_hub("some/model")
        assert caplog.messages == []


def test_named_files_come_once_and_are_mended(server):
    wanted = {"run.json": b"{}", "weights.safetensors": b"tensors"}
    server.files = wanted | OTHERS
    arguments = ("some/run", None, "run.json", ["weights.safetensors", "absent.json"])
    folder = files_from_hub(*arguments)
    server.requests.clear()
    assert files_from_hub(*arguments) == folder and server.requests == []
    flip_bit(folder / "weights.safetensors")
    assert contents(files_from_hub(*arguments)) == wanted


def test_a_repository_without_the_marker_gives_nothing(server):
    server.files = MODEL
    assert files_from_hub("some/model", None, "run.json", ["*.safetensors"]) is None
    assert server.downloads_of("model.safetensors") == 0
    from_hub("some/model")
    server.requests.clear()
    assert files_from_hub("some/model", None, "run.json", []) is None and server.requests == []


def test_the_config_can_come_alone(server):
    server.files = MODEL
    assert published_config("some/model").read_bytes() == MODEL["config.json"]
    assert server.downloads_of("model.safetensors") == 0
    weights = from_hub("some/model", COMMIT)
    assert contents(weights.path) == MODEL
    assert published_config("some/model", COMMIT) == weights.path / "config.json"
