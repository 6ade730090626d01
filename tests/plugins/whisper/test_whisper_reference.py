"""The tensors and the decoding of the real engine, against `transformers`."""

import subprocess
from collections import Counter

import huggingface_hub
import numpy as np
import pytest
import random_whisper
import sounds
import torch
import transformers
from downloads import downloading
from model_trace import read_trace
from transformers.models.whisper import generation_whisper

real = pytest.mark.real_weights


@pytest.fixture
def trace(build, tmp_path):
    def run(model, *arguments):
        path = tmp_path / "trace"
        flags = ["--task", "transcription", "--model", model, "--no-temperature-fallback", *arguments]
        subprocess.run([build / "bin" / "model_probe", path, *map(str, flags)], check=True)
        return read_trace(path)

    return run


def first_window(records):
    """Features, encoder output, and (tokens so far, logits) for each row of logits, of a lone greedy request."""
    windows = [index for index, (letter, _) in enumerate(records) if letter == "F"] + [len(records)]
    latest, sequence, logits = {}, [], []
    for letter, values in records[: windows[1]]:
        latest[letter] = values
        if letter == "P":
            sequence = sequence[: values[0]] + latest["T"].tolist()
        if letter == "L":
            logits += [(sequence[: latest["P"][row] + 1], own) for row, own in zip(latest["R"], values, strict=True)]
    return latest["F"], latest["E"], logits


def load(folder):
    return transformers.WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )


def features_of(audio, bins=80):
    extractor = transformers.WhisperFeatureExtractor(feature_size=bins)
    return extractor(sounds.read(audio), sampling_rate=sounds.RATE, return_tensors="pt").input_features


def relative_error(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


@torch.no_grad()
def errors_against_transformers(records, folder, audio):
    features, encoded, logits = first_window(records)
    model = load(folder)
    their_features = features_of(audio, model.config.num_mel_bins)
    their_encoded = model.model.encoder(their_features)
    longest = max((tokens for tokens, _ in logits), key=len)
    theirs = model(encoder_outputs=their_encoded, decoder_input_ids=torch.tensor([longest])).logits[0].numpy()
    # The first for each length: later ones ask for the language of a slice of the window.
    ours = {len(tokens): own for tokens, own in reversed(logits) if tokens == longest[: len(tokens)]}
    rows = [(own, theirs[length - 1]) for length, own in ours.items()]
    assert len(rows) > 20
    errors = {
        "features": np.abs(features - their_features[0].T.numpy()).max(),
        "encoded": relative_error(encoded, their_encoded.last_hidden_state[0].numpy()),
        "logits": relative_error(*map(np.stack, zip(*rows, strict=True))),
    }
    print(errors)
    return errors


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    text = "The harbour master painted a white line on every ship, and no captain was allowed to load past it."
    return sounds.write(folder / "clip.wav", sounds.speak(text, folder))


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param({}, id="f32"),
        pytest.param({"dtype": "float16", "num_mel_bins": 128, "decoder_layers": 1}, id="turbo-like-f16"),
        pytest.param({"dtype": "bfloat16", "max_shard_size": "100KB"}, id="sharded-bf16"),
        pytest.param({"multilingual": False, "tie_word_embeddings": False}, id="english-untied"),
    ],
)
def test_random_checkpoints_agree(trace, tmp_path, clip, variant):
    folder = random_whisper.make(tmp_path / "model", **variant)
    errors = errors_against_transformers(trace(folder, clip, "--prompt", "a b"), folder, clip)
    assert errors["features"] < 1e-3
    assert errors["encoded"] < 2e-3
    assert errors["logits"] < 2e-3


@real
@pytest.mark.parametrize(("quantization", "bound"), [("none", 2e-3), ("int8", 5e-2)])
def test_whisper_tiny_agrees(trace, whisper_tiny, clip, quantization, bound):
    records = trace(whisper_tiny, clip, "-q", quantization, "--no-quantize-activations")
    errors = errors_against_transformers(records, whisper_tiny, clip)
    assert errors["features"] < 1e-3
    assert errors["encoded"] < bound
    assert errors["logits"] < bound


@real
def test_whisper_tiny_agrees_with_8_bit_activations(trace, whisper_tiny, clip):
    """With weights and activations in Q8_0, the encoder is off by 0.046. Its squared error may be twice that."""
    errors = errors_against_transformers(trace(whisper_tiny, clip, "-q", "int8"), whisper_tiny, clip)
    assert errors["encoded"] < 2**0.5 * 0.046
    assert errors["logits"] < 5e-2


@pytest.mark.parametrize("quantization", ["none", "int8"])
@pytest.mark.parametrize("name", ["small_model", pytest.param("whisper_tiny", marks=real)])
def test_logits_are_the_same_bits_alone_or_batched_on_any_threads(trace, request, tmp_path, clip, name, quantization):
    model = request.getfixturevalue(name)
    speech = sounds.read(clip)
    clips = [sounds.write(tmp_path / f"{n}.wav", speech[n * 20_000 : n * 25_000 + 40_000]) for n in range(2)]

    def logits(*arguments):
        records = trace(model, "-q", quantization, "--beam-size", 2, *arguments)
        return Counter(row.tobytes() for letter, rows in records if letter == "L" for row in rows)

    alone = logits(*clips, "--threads", 1, "--max-num-seqs", 2)
    assert alone.total() > 20
    assert logits(*clips, "--threads", 2) == alone
    if name == "small_model":
        assert logits(*clips, "--threads", 3, "--max-num-batched-tokens", 3) == alone


def generated_by_transformers(folder, audio, **options):
    """The text tokens and the timestamps, in seconds."""
    model = load(folder)
    features = features_of(audio, model.config.num_mel_bins)
    result = model.generate(features, return_timestamps=True, return_segments=True, **options)
    segments = result["segments"][0]
    tokens = [
        token for segment in segments for token in segment["tokens"].tolist() if token < model.config.eos_token_id
    ]
    return tokens, [float(segment["start"]) for segment in segments]


@pytest.mark.parametrize(
    ("audio", "flags", "options"),
    [
        ("jfk.flac", [], {}),
        ("jfk.flac", ["--beam-size", 4], {"num_beams": 4, "early_stopping": True}),
        ("jfk.flac", ["--prompt", "Kennedy's address, 1961."], {"prompt": "Kennedy's address, 1961."}),
        ("multilingual/picovoice-de.wav", ["--task", "translation"], {"task": "translate"}),
        ("multilingual/picovoice-fr.wav", ["--language", "French"], {"language": "fr"}),
    ],
    ids=["greedy", "beams", "prompt", "translation", "language"],
)
def test_decoding_gives_the_tokens_of_transformers(engine, whisper_tiny, data, tmp_path, audio, flags, options):
    path = sounds.write(tmp_path / "audio.wav", sounds.read(data / "speech" / audio))
    options = {"task": "transcribe"} | options
    if "prompt" in options:
        tokenizer = transformers.AutoTokenizer.from_pretrained(whisper_tiny)
        options["prompt_ids"] = tokenizer.get_prompt_ids(options.pop("prompt"), return_tensors="pt")
    task = [] if "--task" in flags else ["--task", "transcription"]
    run = engine(*task, *flags, "--model", whisper_tiny, "--no-temperature-fallback", "--output-format", "json", path)
    segments = run.documents()[0]["segments"]
    tokens, starts = generated_by_transformers(whisper_tiny, path, **options)
    assert [token for segment in segments for token in segment["tokens"]] == tokens
    assert [segment["start"] for segment in segments] == pytest.approx(starts)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["whisper_tiny", "whisper_base"])
def test_languages_are_detected_as_transformers_does(engine, request, data, name):
    folder = request.getfixturevalue(name)
    paths = sorted(path for path in (data / "speech" / "multilingual").iterdir() if path.suffix != ".tsv")
    model = load(folder)
    codes = {token: text[2:-2] for text, token in model.generation_config.lang_to_id.items()}
    theirs = [codes[model.detect_language(features_of(path)).item()] for path in paths]
    ours = [document["language"] for document in engine.transcripts(folder, *paths)]
    print(name, ours)
    assert len(ours) == 18
    assert ours == theirs


@torch.no_grad()
def test_words_start_where_the_attention_of_transformers_puts_them(engine, whisper_tiny, clip):
    document = engine.transcripts(whisper_tiny, clip, "--language", "en", "--word-timestamps")[0]
    text = [token for segment in document["segments"] for token in segment["tokens"]]
    words = [word for segment in document["segments"] for word in segment["words"]]

    model = load(whisper_tiny)
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper_tiny)
    start = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"])
    layers = model(features_of(clip), decoder_input_ids=torch.tensor([start + text]), output_attentions=True)
    weights = torch.stack([layers.cross_attentions[i][0, head] for i, head in model.generation_config.alignment_heads])
    weights = weights[:, len(start) - 1 :, : len(sounds.read(clip)) // 320]
    weights = weights / weights.sum(-1, keepdim=True)
    weights = (weights - weights.mean(-2, keepdim=True)) / weights.std(-2, keepdim=True, unbiased=False)
    matrix = generation_whisper._median_filter(weights, 7).mean(0)
    rows, ticks = generation_whisper._dynamic_time_warping(-matrix.double().numpy())
    firsts = [i for i, token in enumerate(text) if tokenizer.decode([token]).startswith(" ")]

    assert len(words) > 15
    assert [word["start"] for word in words] == pytest.approx([ticks[rows == i][0] / 50 for i in firsts], abs=0.021)
    assert "".join(word["word"] for word in words).strip() == document["text"].strip()


@torch.no_grad()
def test_the_no_speech_probability_is_read_at_the_start_token(engine, whisper_tiny, clip):
    segment = engine.transcripts(whisper_tiny, clip, "--language", "en", "--prompt", "Ships.")[0]["segments"][0]
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper_tiny)
    start, no_speech = tokenizer.convert_tokens_to_ids(["<|startoftranscript|>", "<|nocaptions|>"])
    tokens = torch.tensor([[*tokenizer.get_prompt_ids("Ships."), start]])
    theirs = load(whisper_tiny)(features_of(clip), decoder_input_ids=tokens).logits[0, -1].softmax(0)[no_speech]
    assert segment["no_speech_prob"] == pytest.approx(theirs.item(), rel=0.02)


@real
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"),
    [("openai/whisper-tiny.en", {}), ("openai/whisper-large-v3-turbo", {"task": "transcribe", "language": "en"})],
)
def test_english_and_turbo_checkpoints_give_the_tokens_of_transformers(engine, data, tmp_path, name, options):
    with downloading(name):
        folder = huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    path = sounds.write(tmp_path / "audio.wav", sounds.read(data / "speech" / "jfk.flac"))
    [document] = engine.transcripts(folder, path, "--no-temperature-fallback", "--language", "en")
    tokens, _ = generated_by_transformers(folder, path, **options)
    assert len(tokens) > 20
    assert [token for segment in document["segments"] for token in segment["tokens"]] == tokens
