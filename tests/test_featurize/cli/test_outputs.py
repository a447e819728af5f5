"""Every command that writes a file does so by the rules of the one writer."""

import pytest
from making import extract, run, write_videos


@pytest.fixture
def commands(tmp_path, pipeline):
    videos = write_videos(tmp_path / "videos", 2)
    (videos / "captions.jsonl").write_text('{"video": "v000.mp4", "caption": "a cat"}\n')
    store = tmp_path / "s.zarr"
    extract(videos, "--pipeline", pipeline, "--out", store)
    return {
        "manifest": ["manifest", videos, "--limit", 1, "--out"],
        "shots": ["shots", videos, "--out"],
        "duplicates": ["duplicates", store, "--out"],
        "inspect": ["inspect", store, "--html"],
        "search": ["search", store, "--like", "v000", "--html"],
        "pack": ["pack", store, "--out"],
    }


def test_a_command_replaces_its_own_output_and_never_an_input(commands, tmp_path):
    for name, command in commands.items():
        out = tmp_path / f"{name}.jsonl"
        out.write_text("mine")
        assert "--overwrite" in run("featurize", *command, out, status=2).stderr
        assert out.read_text() == "mine"
        run("featurize", *command, out, "--overwrite")
        run("featurize", *command, out)

        is_of_videos = name in ("manifest", "shots")
        for path in ("videos/v001.mp4", "videos/captions.jsonl" if is_of_videos else "s.zarr/zarr.json"):
            before = (tmp_path / path).read_bytes()
            run("featurize", *command, tmp_path / path, "--overwrite", status=2)
            assert (tmp_path / path).read_bytes() == before


@pytest.mark.parametrize("command", ["extract", "fetch", "doctor"])
def test_the_default_pipeline_is_not_dropped_beside_a_model(command):
    assert "not both" in run("featurize", command, "--pipeline", "hori2017", "--model", "mfcc", status=2).stderr
