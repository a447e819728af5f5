"""The commands `doctor`, `fetch` and `list`."""

import json
import logging
import re
import subprocess
import sys

import numpy as np
import pytest
from making import extract, run, write_video

import featurize
from featurize.diagnostics import checks
from featurize.engines.interface import IMAGENET, NetworkSpec
from featurize.needs import EachRow
from test_featurize.files.fixtures import impatient, own_cache, server  # noqa: F401

CAT_AT_A_KEYBOARD = "msvd/videos/J---aiyznGQ_0_6.avi"


class Maps(featurize.Extractor):
    name = "maps"

    def needs(self):
        return featurize.Frames(featurize.View((4, 4)), fps=1)

    def row_type(self):
        return featurize.ArrayRow((4, 4, 3), "uint8")

    def load(self, runtime):
        return lambda batch: batch


class Words(Maps):
    def row_type(self):
        return featurize.TextRow()

    def load(self, runtime):
        return lambda batch: ["bright" if picture.mean() > 127 else "dark" for picture in batch]


class Brightest(Maps):
    """Its last stage gets lists of different lengths."""

    def row_type(self):
        return featurize.ArrayRow((1,))

    def load(self, runtime):
        return lambda batch: [picture[picture > 200].tolist() for picture in batch]

    def finish_clip(self, rows):
        return featurize.Features([[max(map(len, rows.values))]], [[rows.times[0, 0], rows.times[-1, 1]]])


class WrongShape(Maps):
    def load(self, runtime):
        return lambda batch: batch[:, :2]


class NoText(Words):
    def load(self, runtime):
        return lambda batch: [7] * len(batch)


class NotFinite(Maps):
    def load(self, runtime):
        return lambda batch: batch * np.nan


class Crashing(Maps):
    def load(self, runtime):
        raise KeyError("layer")


class WrongOnTheKernels(Maps):
    def load(self, runtime):
        import torch

        compute = runtime.load(NetworkSpec(torch.nn.Identity, "identity", self.needs().shape))
        return lambda batch: compute(batch) + (runtime.engine == "auto")


def describe_other_rows():
    pipeline = {"maps": Maps(), "words": Words(), "brightest": Brightest()}
    findings = featurize.doctor(pipeline, device="cpu")
    return [(finding.ok, finding.detail) for finding in findings if finding.subject.endswith("network")]


def test_maps_text_and_a_last_stage_are_checked_without_torch():
    assert describe_other_rows() == [(True, "rows of shape (4, 4, 3)"), (True, "rows of text"), (True, "1 value a row")]
    program = f"""
import sys
sys.path[:] = {sys.path!r}
sys.modules["torch"] = None
from {__name__} import describe_other_rows
assert all(ok for ok, _ in describe_other_rows())
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize(
    ("extractor", "cause"),
    [
        (WrongShape, "gave the shape (1, 2, 4, 3)"),
        (NoText, "declares rows of text"),
        (NotFinite, "not finite"),
        (Crashing, "KeyError"),
        (WrongOnTheKernels, "differ from those of plain PyTorch"),
    ],
)
def test_a_faulty_extractor_is_a_finding_and_the_others_are_still_checked(extractor, cause):
    (failed,) = [found for found in featurize.doctor({"bad": extractor(), "maps": Maps()}) if not found.ok]
    assert failed.subject == "bad network"
    assert cause in failed.detail


def test_the_real_resnet18_sees_a_keyboard_instrument(data):
    from making import downloaded

    downloaded(featurize.load_pipeline("light")["resnet18"])
    report = run("featurize", "doctor", data / CAT_AT_A_KEYBOARD, "--pipeline", "light", "--features", "resnet18")
    assert re.search("resnet18 classes: .*(accordion|upright|piano)", report.stdout)


def test_absent_weights_fail_with_both_ways_on():
    report = run("featurize", "doctor", "--pipeline", "kim", "--weights", "i3d=absent.pt", status=1).stdout
    assert "FAILED i3d weights" in report
    assert "--weights i3d=PATH" in report
    assert "choose another --pipeline" in report  # it has no other feature to go on with


@pytest.mark.usefixtures("impatient")
def test_after_a_download_has_hung_no_other_is_tried(server, monkeypatch):  # noqa: F811
    monkeypatch.setattr(checks, "MAX_SECONDS_LOST", 0.1)
    server.lasting_fault = "silent"
    weights = {name: f"{server.url}/{name}.pth" for name in ("vgg16", "c3d")}
    findings = featurize.doctor(featurize.load_pipeline("hori2017", weights))
    assert [finding.subject for finding in findings if not finding.ok] == ["vgg16 weights", "c3d, mfcc"]
    assert server.downloads_of("c3d.pth") == 0


def test_fetch_fills_the_cache_and_extract_does_no_work_without_weights(server, own_cache, tmp_path):  # noqa: F811
    server.files["w.pt"] = b"weights"
    fetched = run("featurize", "fetch", "--pipeline", "kim", "--weights", f"i3d={server.url}/w.pt").stdout
    assert str(own_cache) in fetched
    options = ["--pipeline", "kim", "--weights", f"i3d={server.url}/absent.pt", "--out", tmp_path / "store"]
    message = extract(write_video(tmp_path / "a.mp4"), *options, status=2)
    assert f"{server.url}/absent.pt" in message
    assert not (tmp_path / "store").exists()


def test_list_shows_pipelines_that_load_and_other_packages_extractors():
    listed = json.loads(run("featurize", "list", "--json").stdout)
    assert all(featurize.load_pipeline(name) for name in listed["pipelines"])
    assert "cells" in listed["extractors"]
    assert "hori2017" in run("featurize", "list").stdout


class Large(Maps):
    def row_type(self):
        return featurize.ArrayRow((1024,))

    def load(self, runtime):
        import torch

        def build():
            torch.manual_seed(0)
            return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 1024), torch.nn.Linear(1024, 1024))

        return runtime.load(NetworkSpec(build, "large", self.needs().shape, IMAGENET, part="encoder"))


def test_the_precision_and_device_that_are_asked_for_are_checked():
    from pretend_gpu import pretend_gpu

    with pretend_gpu():
        *_, devices, _, network = featurize.doctor({"f": Large()}, precision="fast")
    assert devices.detail.endswith("GPUs: a pretend card; using cuda")
    assert network.ok
    assert re.search(r"within \de-0[23] of plain PyTorch on the CPU; runs on PyTorch, cuda, fast", network.detail)


def test_a_first_use_says_how_far_it_is_and_a_later_one_says_nothing(own_cache, caplog, monkeypatch):  # noqa: F811
    monkeypatch.setattr(logging.getLogger("featurize"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("featurize"), "propagate", False)
    caplog.set_level(logging.INFO, "featurize")
    for _ in range(2):
        featurize.Featurizer({"large": Large()}, device="cpu", engine="onednn")
    assert caplog.messages == ["Preparing the encoder of large for this machine, once: trying oneDNN, 1 of 1"]


class Lengths(Brightest):
    of: str = "words"

    def needs(self):
        return EachRow(self.of)

    def also_reads(self):
        return ("maps",)

    def load(self, runtime):
        return lambda texts, upstream: [[text] * len(own["maps"].values) for text, own in zip(texts, upstream)]


def test_an_extractor_that_reads_features_is_run_on_made_up_rows():
    pipeline = {"words": Words(), "maps": Maps(), "lengths": Lengths(), "other": Lengths(of="stored")}
    details = {finding.subject: finding.detail for finding in featurize.doctor(pipeline, device="cpu") if finding.ok}
    assert details["lengths network"] == "1 value a row"
    assert details["other network"].endswith("not run because the pipeline lacks stored")
