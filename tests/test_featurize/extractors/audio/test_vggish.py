"""VGGish, against librosa's spectrogram and its layers written out."""

import librosa
import numpy as np
import torch
from torch.nn import functional

from featurize.extractors.audio.vggish import log_mel
from test_featurize.engines.networks import assert_close
from test_featurize.extractors.generating import generated_state, make, on_kernels, with_biases

SOUND = np.random.default_rng(0).uniform(-1, 1, (1, 15_600)).astype("f4")
CONVOLUTIONS = {0: (64, 1), 3: (128, 64), 6: (256, 128), 8: (256, 256), 11: (512, 256), 13: (512, 512)}
POOLED = (0, 3, 8, 13)
EMBEDDINGS = {"embeddings.0": (4096, 12288), "embeddings.2": (4096, 4096), "embeddings.4": (128, 4096)}


def test_the_log_mel_patch():
    centred = np.pad(SOUND[0], (512 - 400) // 2)  # librosa puts the window in the middle of the FFT
    magnitude = np.abs(librosa.stft(centred, n_fft=512, win_length=400, hop_length=160, center=False))
    edges = np.linspace(*librosa.hz_to_mel([125, 7500], htk=True), 66)
    bins = librosa.hz_to_mel(librosa.fft_frequencies(sr=16_000, n_fft=512), htk=True)
    triangles = np.array([np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(64)])
    assert_close(log_mel(SOUND)[0], np.log(triangles @ magnitude + 0.01).T)


def test_the_embedding(own_cache):
    shapes = {f"features.{number}": (*channels, 3, 3) for number, channels in CONVOLUTIONS.items()}
    state = generated_state(with_biases(shapes | EMBEDDINGS))
    own_cache.mkdir()  # which is deleted afterwards
    torch.save(state, own_cache / "weights.pth")

    maps = torch.from_numpy(log_mel(SOUND))[None]
    for number in CONVOLUTIONS:
        layer = f"features.{number}"
        maps = functional.conv2d(maps, state[f"{layer}.weight"], state[f"{layer}.bias"], padding=1).relu()
        if number in POOLED:
            maps = functional.max_pool2d(maps, 2)
    embedding = maps.permute(0, 2, 3, 1).flatten(1)
    for layer in EMBEDDINGS:
        embedding = functional.linear(embedding, state[f"{layer}.weight"], state[f"{layer}.bias"]).relu()
    assert_close(on_kernels(make("vggish", weights=own_cache / "weights.pth"), SOUND), embedding.numpy())
