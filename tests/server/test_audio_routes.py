"""Transcriptions and translations. The reference is the command, which other tests hold to outside references."""

import json
import re
import zlib

import jsonschema
import openai
import pytest
import sounds
from server_process import Server

ROUTE = "/v1/audio/transcriptions"
QUICK = ["--no-temperature-fallback", "--threads", 1]


@pytest.fixture(scope="module")
def speech_server(build, small_model):
    with Server(build, small_model, "--served-model-name", "speech", *QUICK) as running:
        yield running
        running.wait_until_idle()


@pytest.fixture(scope="module")
def tune(tmp_path_factory):
    """Long enough for a second window, and for a transcript that goes to the disk."""
    return sounds.write(tmp_path_factory.mktemp("tune") / "tune.wav", sounds.music(40))


@pytest.fixture(scope="module")
def short(tmp_path_factory):
    return sounds.write(tmp_path_factory.mktemp("short") / "short.wav", sounds.music(3))


@pytest.fixture(scope="module")
def written(engine, small_model, tune, tmp_path_factory):
    """The command's transcript of the tune in a format."""
    folder = tmp_path_factory.mktemp("written")
    engine.transcribe(small_model, tune, *QUICK, "--output-dir", folder, "--output-format", "all")
    return lambda kind: (folder / f"tune.{kind}").read_bytes().decode()


def transcribe(server, file, **options):
    return server.client.audio.transcriptions.create(model="speech", file=file, **options)


def post(server, content, route=ROUTE, **fields):
    return server.http.post(route, data=fields, files={"file": ("a.wav", content)})


def events_of(reply):
    assert reply.headers["content-type"].startswith("text/event-stream")
    return [event.removeprefix("data: ") for event in reply.text.removesuffix("\n\n").split("\n\n")]


def columns(entries, *keys):
    return [[entry[key] for key in keys] for entry in entries]


@pytest.mark.parametrize(("kind", "media_type"), [("srt", "text/plain"), ("vtt", "text/vtt")])
def test_subtitles_are_the_commands(speech_server, tune, written, kind, media_type):
    reply = speech_server.client.audio.transcriptions.with_raw_response.create(
        model="speech", file=tune, response_format=kind
    )
    assert reply.headers["content-type"] == f"{media_type}; charset=utf-8"
    assert reply.parse() == written(kind) and reply.parse().count("-->") > 1
    *deltas, done = transcribe(speech_server, tune, response_format=kind, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == written(kind) and len(deltas) > 1


def test_every_format_has_the_commands_text(speech_server, tune, written):
    plain = transcribe(speech_server, tune)
    assert plain.text.replace(" ", "") == re.sub("[ \n]", "", written("txt")) != ""
    assert (plain.usage.type, plain.usage.seconds) == ("duration", 40)
    assert transcribe(speech_server, tune, response_format="text") == plain.text + "\n"

    verbose, wanted = (
        transcribe(speech_server, tune, response_format="verbose_json").to_dict(),
        json.loads(written("json")),
    )
    assert (verbose["text"], verbose["language"], verbose["duration"]) == (plain.text, wanted["language"], 40)
    keys = wanted["segments"][0].keys()
    assert columns(verbose["segments"], *keys) == columns(wanted["segments"], *keys)
    assert "words" not in verbose

    *deltas, done = transcribe(speech_server, tune, stream=True)
    assert {event.type for event in deltas} == {"transcript.text.delta"} and len(deltas) > 1
    assert done.type == "transcript.text.done"
    assert "".join(event.delta for event in deltas) == done.text == plain.text


def test_words_and_options_reach_the_model(speech_server, engine, small_model, short):
    def segments(**options):
        reply = transcribe(
            speech_server, short, response_format="verbose_json", timestamp_granularities=["word"], **options
        )
        return reply.to_dict()

    options = {"language": "de", "prompt": "Größe", "temperature": 0.7}
    flags = [word for key, value in options.items() for word in (f"--{key}", value)]
    wanted = engine.transcripts(small_model, short, *QUICK, *flags, "--seed", 5, "--word-timestamps")[0]
    transcribed = segments(**options, extra_body={"seed": 5})
    assert transcribed["language"] == "de"
    assert columns(transcribed["segments"], "tokens") == columns(wanted["segments"], "tokens")
    words = [word for segment in wanted["segments"] for word in segment["words"]]
    assert columns(transcribed["words"], "start", "end") == columns(words, "start", "end") != []
    assert segments(**options, extra_body={"seed": 6})["text"] != transcribed["text"]


def test_a_translation_is_the_commands(speech_server, engine, small_model, short):
    wanted = engine("--task", "translation", "--model", small_model, short, *QUICK, "--output-format", "srt").out
    assert speech_server.client.audio.translations.create(model="speech", file=short, response_format="srt") == wanted
    assert transcribe(speech_server, short, response_format="srt") != wanted


def test_a_stream_also_serves_clients_of_vllm(speech_server, short):
    *chunks, end = events_of(post(speech_server, short.read_bytes(), stream="true"))
    chunks = [json.loads(chunk) for chunk in chunks]
    assert end == "[DONE]"
    assert {(chunk["object"], chunk["model"]) for chunk in chunks} == {("transcription.chunk", "speech")}
    assert "".join(chunk["choices"][0]["delta"]["content"] for chunk in chunks) == transcribe(speech_server, short).text
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None] * (len(chunks) - 1) + ["stop"]


def test_replies_follow_openais_schemas(speech_server, short, data):
    components = json.loads((data / "api/openapi.json").read_text())["components"]

    def check(value, name):
        jsonschema.Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components}).validate(
            value
        )

    content = short.read_bytes()
    check(post(speech_server, content).json(), "CreateTranscriptionResponseJson")
    fields = {"response_format": "verbose_json", "timestamp_granularities[]": ["word", "segment"]}
    check(post(speech_server, content, **fields).json(), "CreateTranscriptionResponseVerboseJson")
    translation = post(speech_server, content, "/v1/audio/translations", response_format="verbose_json")
    check(translation.json(), "CreateTranslationResponseVerboseJson")
    *deltas, done, _ = events_of(post(speech_server, content, stream="true"))
    check(json.loads(deltas[0]), "TranscriptTextDeltaEvent")
    check(json.loads(done), "TranscriptTextDoneEvent")


@pytest.mark.parametrize("seconds", [0, 2])
def test_nothing_to_transcribe_is_an_empty_transcript(speech_server, tmp_path, seconds):
    path = sounds.write(tmp_path / "empty.wav", sounds.silence(seconds))
    reply = transcribe(speech_server, path, response_format="verbose_json", timestamp_granularities=["word"])
    assert (reply.text, reply.segments, reply.words, reply.duration) == ("", [], [], seconds)
    assert transcribe(speech_server, path, response_format="vtt") == "WEBVTT\n\n"
    assert [(event.type, event.text) for event in transcribe(speech_server, path, stream=True)] == [
        ("transcript.text.done", "")
    ]


def test_an_m4a_is_read_from_its_end_and_refused_without_it(speech_server, engine, small_model, tune, tmp_path):
    path = sounds.convert(tune, tmp_path / "a.m4a")
    whole = path.read_bytes()
    assert whole.rindex(b"moov") > len(whole) / 2
    wanted = engine.transcribe(small_model, path, *QUICK, "--output-format", "srt").out
    assert transcribe(speech_server, ("../../a.wav", whole), response_format="srt") == wanted
    with pytest.raises(openai.BadRequestError, match="moov"):
        transcribe(speech_server, whole[: whole.rindex(b"moov") - 4])


def test_what_is_no_recording_is_refused(speech_server, short, tmp_path):
    flac = sounds.convert(short, tmp_path / "a.flac").read_bytes()
    first_frame = flac.index(b"\xff\xf8", 42)
    for content, reason in [
        (b"", "zero bytes"),
        (b"These are not sounds.\n" * 100, "file"),
        (flac[: first_frame + 100], "damaged"),
    ]:
        for stream in ("false", "true"):
            reply = post(speech_server, content, stream=stream)
            assert reply.status_code == 400, reply.text
            assert reason in reply.json()["error"]["message"] and "/proc" not in reply.text


def test_damage_is_reported_with_its_time(speech_server, short):
    cut = short.read_bytes()[: 44 + 2 * 2 * sounds.RATE]
    with pytest.raises(openai.BadRequestError, match="damaged at 00:00:02"):
        transcribe(speech_server, cut)
    events = []
    with pytest.raises(openai.APIError, match="damaged at 00:00:02"):
        for event in transcribe(speech_server, cut, stream=True):
            events.append(event.type)
    assert set(events) == {"transcript.text.delta"}


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities[]": "word"}, "timestamp_granularities"),
        ({"timestamp_granularities[]": "letter"}, "timestamp_granularities"),
        ({"stream": "true", "response_format": "verbose_json"}, "stream"),
        ({"stream": "perhaps"}, "stream"),
        ({"temperature": "nan"}, "temperature"),
        ({"temperature": "2.5"}, "temperature"),
        ({"seed": "1.5"}, "seed"),
        ({"language": "xx"}, "language"),
        ({"language": "x" * 5000}, "4096 bytes"),
        ({"prompt": b"\xff"}, "UTF-8"),
        ({"include[]": "logprobs"}, "include"),
        ({"top_p": "0.5"}, "top_p"),
        ({"to_language": "de"}, "to_language"),
        ({"stream_include_usage": "true"}, "stream_include_usage"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_field_is_refused_by_name(speech_server, short, fields, name):
    reply = post(speech_server, short.read_bytes(), **fields)
    assert reply.status_code == 400 and name in reply.json()["error"]["message"]


def test_fields_that_ask_for_nothing_are_accepted(speech_server, short):
    fields = {"top_p": "1.0", "n": "1", "language": "", "chunking_strategy": "auto", "unknown": "x" * 100_000}
    assert post(speech_server, short.read_bytes(), **fields).json()["text"] == transcribe(speech_server, short).text


@pytest.mark.parametrize(
    ("fields", "same"),
    [
        ({"chunking_strategy[type]": "server_vad", "length_penalty": "2", "languages[]": ["de", "en"]}, {}),
        ({"prompt": "Long ago, é " * 999 + "x" * 22}, {"prompt": "x" * 22}),
        ({"languages[]": "de"}, {"language": "de"}),
        ({"prompt": "So", "keywords[]": ["a", "b"], "hotwords": "c"}, {"prompt": "So a b c"}),
    ],
)
def test_hints_are_taken(speech_server, short, fields, same):
    def transcribed(**form):
        return post(speech_server, short.read_bytes(), response_format="verbose_json", **form).raise_for_status().json()

    assert transcribed(**fields) == transcribed(**same)


def test_a_wav_that_is_a_few_bytes_short_is_transcribed(speech_server, engine, small_model, short):
    cut = short.read_bytes()[:-22]
    assert transcribe(speech_server, cut, response_format="srt") == (
        engine.transcribe(small_model, "-", *QUICK, "--output-format", "srt", stdin=cut).out
    )


def test_the_model_is_chosen_by_name(server, short):
    assert post(server, short.read_bytes(), model="absent").status_code == 404
    assert post(server, short.read_bytes(), model="text").status_code == 400
    assert post(server, short.read_bytes()).json()["text"] == transcribe(server, short).text


@pytest.mark.real_weights
def test_a_real_model(build, engine, whisper_tiny, data):
    jfk = data / "speech/jfk.flac"
    wanted = engine.transcripts(whisper_tiny, jfk, "--threads", 1)[0]["text"]
    with Server(build, whisper_tiny, "--served-model-name", "speech", "--threads", 1) as server:
        reply = transcribe(server, jfk, response_format="verbose_json", timestamp_granularities=["word"])
        assert reply.text == wanted and "ask not what your country" in wanted
        assert [word.word for word in reply.words] == wanted.split()
        assert 0 <= reply.words[0].start < 1 and 10 < reply.words[-1].end <= 11
        for segment in reply.segments:
            text = segment.text.encode()
            assert segment.compression_ratio == pytest.approx(len(text) / len(zlib.compress(text)), rel=0.15)
        french = data / "speech/multilingual/picovoice-fr.wav"
        english = engine("--task", "translation", "--model", whisper_tiny, french, "--threads", 1).out
        assert server.client.audio.translations.create(model="speech", file=french).text.split() == english.split()
        assert server.peak_bytes() <= server.memory()["host"]["planned_bytes"]
