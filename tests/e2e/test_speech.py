"""What real models transcribe from hard recordings."""

import json
import re
import wave
from pathlib import Path

import huggingface_hub
import jiwer
import numpy as np
import pytest
import sounds
import subtitles
from whisper_normalizer.english import EnglishTextNormalizer

normalize = EnglishTextNormalizer()


@pytest.fixture(scope="module", params=["whisper_tiny", pytest.param("whisper_base", marks=pytest.mark.slow)])
def model(request):
    return request.getfixturevalue(request.param)


pytestmark = pytest.mark.real_weights


@pytest.fixture
def jfk(data):
    return sounds.read(data / "speech/jfk.flac"), normalize((data / "speech/jfk.txt").read_text())


def test_one_sentence_in_every_format(engine, whisper_tiny, data, jfk, tmp_path):
    source = data / "speech/jfk.flac"
    video = ["-f", "lavfi", "-i", "testsrc=size=64x48:rate=5:duration=11", "-c:v", "mpeg4"]
    formats = {
        "a.mp3": [],
        "a.ogg": [],
        "a.m4a": [],
        "a.mp4": video,
        "live.webm": ["-c:a", "libopus", "-live", "1"],
        "mu-law.wav": ["-ar", "8000", "-ac", "1", "-c:a", "pcm_mulaw"],
        "float.wav": ["-ar", "48000", "-c:a", "pcm_f32le"],
    }
    paths = [source] + [sounds.convert(source, tmp_path / name, *options) for name, options in formats.items()]
    for document in engine.transcripts(whisper_tiny, *paths, "--language", "en"):
        assert normalize(document["text"]) == jfk[1], document["file"]
        assert document["duration"] == pytest.approx(11, abs=0.1)
        assert 10 <= document["segments"][-1]["end"] <= document["duration"]


def test_nothing_is_transcribed_where_nobody_speaks(engine, model, tmp_path):
    time = np.arange(20 * sounds.RATE) / sounds.RATE
    recordings = {
        "zeros": sounds.silence(30),
        "blink": sounds.silence(0.2),
        "hiss": sounds.noise(30, 0.001),
        "noise": sounds.noise(45, 0.2),
        "gusts": sounds.noise(20, 0.1) * (1.1 + np.sin(time)),
        "ringing": 0.2 * np.sin(2 * np.pi * 440 * time) * (time % 3 < 1),
        "hold-music": sounds.music(30),
        "slow-music": sounds.music(12, seed=1, note_seconds=0.8),
        "quick-music": sounds.music(20, seed=2, note_seconds=0.2),
    }
    paths = [sounds.write(tmp_path / f"{name}.wav", samples) for name, samples in recordings.items()]
    found = {
        name: (d["text"], d["segments"]) for name, d in zip(recordings, engine.transcripts(model, *paths), strict=True)
    }
    assert found == dict.fromkeys(recordings, ("", []))


def test_quiet_late_and_brief_speech_survives(engine, model, jfk, tmp_path):
    speech, text = jfk
    quiet = sounds.write(tmp_path / "quiet.wav", speech / 100)
    brief = sounds.write(tmp_path / "brief.wav", sounds.music(4) / 4, speech[:35_000], sounds.music(4) / 4)
    late = sounds.write(tmp_path / "late.wav", sounds.noise(47, 0.001), speech, sounds.noise(40, 0.001))
    *documents, in_music = engine.transcripts(model, quiet, late, brief)
    assert "my fellow america" in normalize(in_music["text"])
    assert [normalize(document["text"]) for document in documents] == [text, text]
    assert documents[1]["segments"][0]["start"] == pytest.approx(47, abs=1)


def test_speech_after_hold_music_is_transcribed(engine, model, jfk, tmp_path):
    speech, text = jfk
    paths = [sounds.write(tmp_path / f"{seconds}.wav", sounds.music(seconds), speech) for seconds in (18, 28)]
    for document in engine.transcripts(model, *paths):
        assert text in normalize(document["text"])


def test_real_repetition_is_kept(engine, whisper_base, tmp_path):
    path = sounds.write(tmp_path / "no.wav", *[sounds.speak("No!", tmp_path), sounds.silence(0.5)] * 5)
    assert normalize(engine.transcripts(whisper_base, path, "--language", "en")[0]["text"]).split() == ["no"] * 5


def test_speech_on_both_sides_of_a_long_chorus_is_transcribed(engine, model, jfk, tmp_path):
    speech, text = jfk
    chorus = np.resize(sounds.speak("la la la la la la la la", tmp_path, 260), 120 * sounds.RATE) * 0.5
    path = sounds.write(tmp_path / "chorus.wav", speech, chorus + sounds.music(120), sounds.silence(1), speech)
    document = engine.transcripts(model, path, "--language", "en")[0]
    assert normalize(document["text"]).count(text) == 2
    assert max(len(segment["tokens"]) for segment in document["segments"]) < 100


def count_like_a_robot(folder):
    """Over two cuts. Further on, the model misrecognises this voice wherever the cuts fall."""
    return sounds.speak(", ".join(map(str, range(1, 71))), folder, 150), 70, 65


def count_like_a_person(folder):
    piper = pytest.importorskip("piper", reason="Piper is not installed: it is in tests/requirements-slow.txt")

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice, _ = (huggingface_hub.hf_hub_download("rhasspy/piper-voices", name + suffix) for suffix in ("", ".json"))
    text = " ".join(f"{number}{',' if number % 5 else '.'}" for number in range(1, 101))
    steady = piper.SynthesisConfig(noise_scale=0, noise_w_scale=0, length_scale=1.1)
    with wave.open(str(folder / "spoken.wav"), "wb") as file:
        piper.PiperVoice.load(voice).synthesize_wav(text, file, steady)
    return sounds.read(folder / "spoken.wav"), 100, 95


@pytest.mark.parametrize(
    ("name", "counter"),
    [
        ("whisper_base", count_like_a_robot),
        # The default model: over this length, base runs some digits together in the middle of a window.
        pytest.param("whisper_small", count_like_a_person, marks=pytest.mark.slow),
    ],
)
def test_each_number_of_a_long_count_appears_once_in_every_format(engine, request, tmp_path, name, counter):
    count, last, seconds = counter(tmp_path)
    assert len(count) > seconds * sounds.RATE
    path = sounds.write(tmp_path / "count.wav", count)
    flags = ["--language", "en", "--word-timestamps", "--output-format", "all", "--output-dir", tmp_path]
    engine.transcribe(request.getfixturevalue(name), path, *flags)
    document = json.loads((tmp_path / "count.json").read_text())
    words = [word for segment in document["segments"] for word in segment["words"]]
    texts = [document["text"], "".join(word["word"] for word in words), (tmp_path / "count.txt").read_text()]
    texts += [
        " ".join(cue.text for cue in subtitles.read((tmp_path / f"count.{kind}").read_text()))
        for kind in ("srt", "vtt")
    ]
    for text in texts:
        assert re.findall(r"\d+", text) == [str(number) for number in range(1, last + 1)]
    times = [time for word in words for time in (word["start"], word["end"])]
    assert times == sorted(times)


def test_a_file_damaged_half_way_keeps_what_was_transcribed(engine, whisper_tiny, jfk, tmp_path):
    whole = sounds.convert(sounds.write(tmp_path / "a.wav", jfk[0], jfk[0]), tmp_path / "whole.flac").read_bytes()
    (tmp_path / "half.flac").write_bytes(whole[: len(whole) * 51 // 100])
    run = engine.transcribe(whisper_tiny, tmp_path / "half.flac", "--output-dir", tmp_path, code=1)
    assert float(re.search(r"half\.flac: damaged at 00:00:([\d.]+)", run.err)[1]) == pytest.approx(11, abs=0.5)
    assert jfk[1] in normalize((tmp_path / "half.txt").read_text())


def word_errors(truths, folder):
    """How many there are, and in how many words. `truths` is by the recording's path; `folder` has the transcripts."""
    written = [normalize((folder / f"{Path(path).stem}.txt").read_text()) for path in truths]
    counts = jiwer.process_words([*map(normalize, truths.values())], written)
    wrong_or_missing = counts.substitutions + counts.deletions
    return wrong_or_missing + counts.insertions, wrong_or_missing + counts.hits


# The word errors of `transformers` in f32, decoding greedily with timestamps.
REFERENCE_ERRORS = {"clips": 140, "long": 14 + 8}


@pytest.mark.slow
@pytest.mark.parametrize("quantization", ["none", "int8"])
def test_word_error_rates_are_near_the_reference(engine, whisper_base, data, tmp_path, quantization):
    speech = data / "speech"
    paths = [*speech.glob("test-*/*.flac"), *speech.glob("long/*.wav"), *speech.glob("long/*.flac")]
    engine.transcribe(whisper_base, *paths, "--language", "en", "-q", quantization, "--output-dir", tmp_path)
    clips = dict(line.split("\t") for line in (speech / "transcripts.tsv").read_text().splitlines())
    long = {path: path.read_text() for path in speech.glob("long/*.txt")}
    for name, truths, points in (("clips", clips, 0.5), ("long", long, 1)):
        errors, words = word_errors(truths, tmp_path)
        print(f"{name}: {errors} errors in {words} words")
        assert 100 * (errors - REFERENCE_ERRORS[name]) / words <= points


@pytest.mark.slow
def test_quantized_activations_cost_few_words(engine, whisper_base, data, tmp_path):
    speech = data / "speech"
    paths = [*speech.glob("test-*/*.flac"), *speech.glob("long/*.wav"), *speech.glob("long/*.flac")]
    truths = dict(line.split("\t") for line in (speech / "transcripts.tsv").read_text().splitlines())
    truths |= {str(path): path.read_text() for path in speech.glob("long/*.txt")}

    def rate(flag):
        folder = tmp_path / flag.lstrip("-")
        engine.transcribe(whisper_base, *paths, "--language", "en", "-q", "int8", flag, "--output-dir", folder)
        errors, words = word_errors(truths, folder)
        print(f"{flag}: {errors} errors in {words} words")
        return 100 * errors / words

    assert rate("--quantize-activations") <= rate("--no-quantize-activations") + 0.2
