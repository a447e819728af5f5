"""MFCCs, against librosa on the ffmpeg command's samples."""

import librosa
import numpy as np
import pytest
from making import A, ffmpeg

from featurize import Clip, Featurizer
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import make

pytestmark = pytest.mark.needs("ffmpeg")


def mfccs_of(path):
    return Featurizer({"mfcc": make("mfcc")}, device="cpu")(Clip("a", str(path)))["mfcc"]


def test_they_are_librosas(tmp_path):
    path = ffmpeg("-f lavfi -i anoisesrc=r=44100:d=2.2:seed=1", tmp_path / "noise.wav")
    samples = np.fromfile(ffmpeg("-i", tmp_path / "samples", str(path), "-ar", "16000", "-f", "f32le"), "<f4")
    padded = np.pad(samples, (0, 5 * 8000 + 400 - len(samples)))
    power = librosa.feature.melspectrogram(y=padded, sr=16_000, n_fft=800, hop_length=400, n_mels=40, center=False)
    expected = librosa.feature.mfcc(S=librosa.power_to_db(power, top_db=None), n_mfcc=13).T.reshape(5, 260)
    found = mfccs_of(path)
    assert_close(found.values, expected)
    assert found.times[[0, -1]].tolist() == [[0, 0.525], [2, 2.2]]


@pytest.mark.parametrize(("options", "rows"), [("-af volume=0", 4), ("-t 0.01", 1)], ids=["silence", "10 ms"])
def test_they_are_finite(tmp_path, options, rows):
    values = mfccs_of(ffmpeg(f"{A} {options}", tmp_path / "a.wav")).values
    assert values.shape == (rows, 260)
    assert np.isfinite(values).all()
