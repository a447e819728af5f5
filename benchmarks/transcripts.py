"""Count the word errors of `transcript` on synthesised speech, beside those of faster-whisper and of transformers.

It needs `pip install piper-tts jiwer faster-whisper`, and downloads two Piper voices. FOLDER keeps the recordings,
and the model as CTranslate2's converter writes it. Every system takes one thread, and searches with five beams.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import scipy.io.wavfile
import scipy.signal
import torch
import transformers
from huggingface_hub import hf_hub_download
from measure import machine
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

import featurize

RATE = 16_000
SENTENCES = Path(__file__).with_name("transcript_sentences.txt").read_text().splitlines()
VOICES = ("en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", "en/en_US/john/medium/en_US-john-medium.onnx")
SENTENCES_PER_TURN = 7
MUSIC_LEVEL = 0.5  # against the speech, which is 6 dB
# The transformers pipeline's two ways through a long recording.
MODES = {"sequential": {"return_timestamps": True}, "chunked": {"chunk_length_s": 30}}
FASTER_WHISPER = ("faster-whisper", "faster-whisper-batched")
SYSTEMS = ("featurize", *FASTER_WHISPER, *MODES)
COMPUTE_TYPES = {"exact": "float32", "fast": "int8"}
normalize = EnglishTextNormalizer({})


def speak(folder: Path) -> list[np.ndarray]:
    """Each sentence's samples, without silence around them. The voices take turns, and add no random noise."""
    path = folder / "sentences.npz"
    if not path.exists():
        from piper import PiperVoice, SynthesisConfig

        files = [[hf_hub_download("rhasspy/piper-voices", name + end) for end in ("", ".json")] for name in VOICES]
        voices = [PiperVoice.load(*pair) for pair in files]
        spoken = []
        for number, sentence in enumerate(SENTENCES):
            voice = voices[number // SENTENCES_PER_TURN % len(voices)]
            chunks = voice.synthesize(sentence, SynthesisConfig(noise_scale=0, noise_w_scale=0, volume=0.5))
            samples = np.concatenate([chunk.audio_float_array for chunk in chunks])
            audible = np.flatnonzero(np.abs(samples) > 0.01)
            spoken.append(scipy.signal.resample_poly(samples[audible[0] : audible[-1]], RATE, voice.config.sample_rate))
        np.savez(path, *spoken)
    return list(np.load(path).values())


def music(seconds: float) -> np.ndarray:
    """Plucked chords, a melody and a drum, with a standard deviation of 1."""
    random = np.random.default_rng(0)
    clock = np.arange(RATE // 4) / RATE
    scale = 220 * 2 ** (np.array([0, 2, 3, 5, 7, 8, 10, 12, 14, 15, 17, 19]) / 12)
    beats = []
    for beat in range(int(seconds * 4) + 1):
        root = [0, 5, 2, 6][beat // 8 % 4]
        pitches = [scale[root] / 2, scale[root + 2], scale[root + 4], 2 * random.choice(scale)]
        notes = sum(np.sin(2 * np.pi * pitch * k * clock) / k for pitch in pitches for k in range(1, 5))
        drum = random.normal(0, 3, len(clock)) * np.exp(-40 * clock) * (beat % 2)
        beats.append(notes * np.exp(-5 * clock) + drum)
    samples = np.concatenate(beats)[: round(seconds * RATE)]
    return samples / samples.std()


def arrange(spoken: list[np.ndarray], pauses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sentences, each after its pause, and the start and end second of each."""
    parts = []
    for samples, pause in zip(spoken, pauses):
        parts += [np.zeros(round(pause * RATE)), samples]
    edges = np.cumsum([len(part) for part in parts]) / RATE
    return np.concatenate([*parts, np.zeros(RATE // 2)]), edges.reshape(-1, 2)


def speech_recordings(folder: Path) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Steady speech; and the same over music, which also plays alone for 20 to 40 s, three times."""
    spoken = speak(folder)
    pauses = np.random.default_rng(0).uniform(0.15, 0.7, len(spoken))
    steady = arrange(spoken, pauses)
    pauses[[0, 17, 34]] = [40, 20, 33]
    samples, times = arrange(spoken, pauses)
    level = MUSIC_LEVEL * np.concatenate(spoken).std()
    return {"steady": steady, "music": (samples + level * music(len(samples) / RATE), times)}


def recording_without_speech() -> np.ndarray:
    """30 s each of silence, white noise, rumble, a tone, a siren and music."""
    clock = np.arange(30 * RATE) / RATE
    noise = np.random.default_rng(0).normal(size=len(clock))
    rumble = scipy.signal.lfilter([0.2], [1, -0.98], noise)
    tone = np.sin(2 * np.pi * 440 * clock)
    siren = np.sin(2 * np.pi * 700 * clock + 300 * np.sin(4 * clock))
    return 0.1 * np.concatenate([0 * clock, noise, rumble, tone, siren, music(30)])


def save(samples: np.ndarray, path: Path) -> Path:
    scipy.io.wavfile.write(path, RATE, samples.astype(np.float32))
    return path


def count_errors(text: str) -> str:
    found = jiwer.process_words(normalize(" ".join(SENTENCES)), normalize(text))
    errors = found.substitutions + found.deletions + found.insertions
    kinds = f"{found.substitutions} wrong, {found.deletions} lost, {found.insertions} added"
    return f"{errors} errors in {len(found.references[0])} words ({kinds})"


def time_errors(rows: featurize.Features, sentence_times: np.ndarray) -> str:
    """How far each sentence's start and end are from the nearest start and end of a row."""
    distances = np.abs(sentence_times[:, None] - rows.times[None]).min(axis=1)
    return f"sentences' edges are off by {np.median(distances):.2f} s in the median, {distances.max():.2f} s at most"


def pipeline_of(model: Path, mode: str) -> Callable[[Path], str]:
    recognize = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu")
    return lambda path: recognize(scipy.io.wavfile.read(path)[1], **MODES[mode])["text"]


def faster_whisper_of(model: Path, folder: Path, precision: str, batched: bool) -> Callable[[Path], str]:
    """With its voice detector and its times of words, which `transcript` has too."""
    import ctranslate2
    import faster_whisper

    converted = folder / f"ctranslate2-{model.name}"
    if not converted.exists():
        files = ["tokenizer.json", "preprocessor_config.json"]
        ctranslate2.converters.TransformersConverter(str(model), copy_files=files).convert(str(converted))
    whisper = faster_whisper.WhisperModel(str(converted), "cpu", compute_type=COMPUTE_TYPES[precision], cpu_threads=1)
    recognizer = faster_whisper.BatchedInferencePipeline(whisper) if batched else whisper

    def transcribe(path: Path) -> str:
        segments, _ = recognizer.transcribe(scipy.io.wavfile.read(path)[1], vad_filter=True, word_timestamps=True)
        return "".join(segment.text for segment in segments)

    return transcribe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--precision", choices=["exact", "fast"], default="exact")
    parser.add_argument("--systems", nargs="*", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument("--recordings", nargs="*", default=["steady", "music", "no-speech"])
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    recordings = speech_recordings(arguments.folder) | {"no-speech": (recording_without_speech(), np.empty((0, 2)))}
    pipeline = featurize.load_pipeline({"words": {"extractor": "transcript", "model": arguments.model, "rows": "word"}})
    model = pipeline["words"].checkpoint().path
    print(f"{arguments.model} on {machine()}")
    for system in arguments.systems:
        if system == "featurize":
            ours = featurize.Featurizer(pipeline, device="cpu", precision=arguments.precision)
        elif system in FASTER_WHISPER:
            theirs = faster_whisper_of(model, arguments.folder, arguments.precision, system.endswith("batched"))
        else:
            theirs = pipeline_of(model, system)
        for name in arguments.recordings:
            samples, sentence_times = recordings[name]
            path = save(samples, arguments.folder / f"{name}.wav")
            started = time.process_time()
            rows = ours(path)["words"] if system == "featurize" else None
            text = theirs(path) if rows is None else " ".join(rows.values)
            seconds = time.process_time() - started
            result = count_errors(text) if len(sentence_times) else f"{len(text.split())} invented words"
            if rows and len(sentence_times):
                result += f"; {time_errors(rows, sentence_times)}"
            print(f"{system}, {name} ({len(samples) / RATE:.0f} s): {result}; {seconds:.0f} CPU seconds", flush=True)
            (arguments.folder / f"{name}.{system}.txt").write_text(text)


if __name__ == "__main__":
    main()
