"""The promise: the process's peak, as the kernel sees it, stays inside the plan."""

import os
import re

import numpy as np
import pytest
import sounds

MIB = 1 << 20
pytestmark = pytest.mark.usefixtures("unsanitized")


def planned_bytes(engine, model, *arguments):
    return engine.plan(model, *arguments)["host"]["planned_bytes"]


def check_profile(engine, model, *flags):
    run = engine("profile", model, "--json", *flags)
    host = run.documents()[0]["host"]
    print(f"planned {host['planned_bytes'] / MIB:.1f} MiB, measured {host['measured_bytes'] / MIB:.1f} MiB")
    assert host["measured_bytes"] == pytest.approx(run.peak_bytes, abs=MIB)
    assert host["measured_bytes"] <= host["planned_bytes"] <= 1.15 * host["measured_bytes"]


@pytest.mark.parametrize(
    "flags",
    [
        ["-q", "int8"],
        ["-q", "int8", "--max-num-seqs", 1],
        ["-q", "int8", "--max-num-seqs", 2, "--mm-processor-cache-gb", 0.1],
        ["--beam-size", 5, "--max-num-seqs", 10, "--word-timestamps"],
    ],
)
def test_the_plan_is_close_above_the_profile(engine, whisper_tiny, flags):
    check_profile(engine, whisper_tiny, *flags)


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-q", "int8", "--host-memory", "160MiB", "--threads", "2"]])
def test_the_plan_of_base_is_close_above_the_profile(engine, whisper_base, flags):
    check_profile(engine, whisper_base, *flags)


@pytest.mark.slow
def test_the_plan_of_turbo_is_close_above_the_profile(engine, shape):
    check_profile(engine, shape("large-v3-turbo"), "--load-format", "dummy", "-q", "int8", "--max-num-seqs", 1)


@pytest.mark.parametrize("flags", [[], ["--threads", 128], ["--beam-size", 16, "--word-timestamps"]])
def test_a_run_stays_inside_the_smallest_budget_that_is_accepted(engine, small_model, tune, tmp_path, flags):
    paths = [sounds.convert(tune, tmp_path / f"a.{kind}") for kind in ("mp3", "m4a", "ogg", "opus", "flac", "wma")]
    least = engine.plan(small_model, *paths, *flags)["host"]["minimum_bytes"]
    assert engine.transcribe(small_model, *paths, *flags, "--host-memory", least).peak_bytes <= least
    engine.transcribe(small_model, *paths, *flags, "--host-memory", least - 1, code=3)


def test_a_repeated_recording_comes_from_the_media_cache_inside_the_plan(engine, small_model, tmp_path):
    path = sounds.write(tmp_path / "a.wav", sounds.music(40))
    flags = [path, path, "--output-format", "json", "--word-timestamps", "--no-temperature-fallback"]
    without = engine.transcribe(small_model, *flags)
    assert "media cache" not in without.err

    flags += ["--mm-processor-cache-gb", 1 / 32]
    host = engine.plan(small_model, *flags)["host"]
    assert {"name": "media cache", "bytes": 32 * MIB, "group": "media cache"} in host["items"]
    run = engine.transcribe(small_model, *flags)
    assert run.out == without.out and run.documents()[1]["segments"]
    hits, windows = map(int, re.findall(r"the media cache had (\d+) of (\d+) windows", run.err)[0])
    assert 2 * hits == windows >= 4
    assert run.peak_bytes <= host["planned_bytes"]


def test_a_media_cache_that_does_not_fit_is_refused_with_one_that_does(engine, small_model, tune):
    flags = [tune, "--host-memory", "128MiB"]
    refusal = engine.transcribe(small_model, *flags, env=os.environ | {"VLLM_MM_INPUT_CACHE_GIB": "4"}, code=3).err
    assert "with a media cache of 4.00 GiB" in refusal
    remedy = re.findall(r"--mm-processor-cache-gb [\d.]+", refusal)[0].split()
    assert 100 * MIB < engine.transcribe(small_model, *flags, *remedy).peak_bytes <= 128 * MIB


def test_many_files_stay_inside_the_plan(engine, small_model, tmp_path):
    paths = [sounds.write(tmp_path / f"{n}.wav", sounds.silence(0.5)) for n in range(1000)]
    run = engine.transcribe(small_model, *paths, "--output-format", "json")
    assert len(run.documents()) == 1000
    assert run.peak_bytes <= planned_bytes(engine, small_model, *paths)


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="there is no tmpfs to spool to")
def test_a_spool_in_memory_counts_against_the_budget(engine, small_model, tmp_path):
    source = sounds.write(tmp_path / "a.wav", sounds.silence(600))
    content = sounds.convert(source, tmp_path / "a.mov", "-c:a", "pcm_s16le").read_bytes()
    how = {"stdin": content, "env": os.environ | {"TMPDIR": "/dev/shm"}}
    items = {item["name"]: item["bytes"] for item in engine.plan(small_model, "-", **how)["host"]["items"]}
    assert items["waiting inputs"] > len(content) > 16 * MIB
    assert "set TMPDIR" in engine.transcribe(small_model, "-", "--host-memory", "16MiB", code=1, **how).err


def test_base_at_int8_runs_in_160_mib(engine, whisper_base, tmp_path):
    speech = sounds.write(tmp_path / "speech.wav", sounds.speak("Thank you for calling.", tmp_path))
    flags = [
        speech,
        sounds.convert(speech, tmp_path / "speech.m4a"),
        "-q",
        "int8",
        "--host-memory",
        "160MiB",
        "--threads",
        "2",
    ]
    run = engine.transcribe(whisper_base, *flags)
    assert run.out.count("for calling") == 2
    assert run.peak_bytes <= planned_bytes(engine, whisper_base, *flags) <= 160 * MIB


def check_flat(engine, model, minute, minutes, folder, *flags):
    def peak(count):
        path = sounds.write(folder / "long.wav", *[minute] * count)
        run = engine.transcribe(model, path, "--output-format", "json", *flags)
        assert run.documents()[0]["segments"][-1]["end"] > 60 * count - 30
        assert run.peak_bytes <= planned_bytes(engine, model, path, *flags)
        print(f"{count} min: {run.peak_bytes / MIB:.1f} MiB, {run.seconds} s")
        return run.peak_bytes

    assert peak(minutes) <= 1.05 * peak(1)


def test_ten_minutes_peak_like_one(engine, small_model, tmp_path):
    check_flat(engine, small_model, sounds.music(60), 10, tmp_path, "--no-temperature-fallback", "--word-timestamps")


@pytest.mark.slow
def test_an_hour_of_speech_peaks_like_a_minute(engine, whisper_base, data, tmp_path):
    minute = np.resize(sounds.read(data / "speech/long/librispeech-237-joined.wav"), 60 * sounds.RATE)
    check_flat(engine, whisper_base, minute, 60, tmp_path, "-q", "int8", "--host-memory", "160MiB", "--threads", "2")
