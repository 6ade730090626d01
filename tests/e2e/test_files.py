"""Inputs, outputs and exit codes. The transcript does not matter here, so the model is a random one."""

import json
import os
import pty
import shutil
import subprocess

import pytest
import safetensors.numpy
import sounds

QUICK = ["--no-temperature-fallback", "--language", "en"]


def test_a_batch_gives_each_file_what_it_gets_alone(engine, small_model, tmp_path):
    paths = [sounds.write(tmp_path / f"{n}.wav", sounds.music(2 + 11 * n, seed=n)) for n in range(4)]
    alone = [engine.transcripts(small_model, path, "--word-timestamps", "--threads", 1)[0] for path in paths]
    assert len({document["text"] for document in alone}) == 4
    assert engine.transcripts(small_model, *paths, "--word-timestamps", "--max-num-seqs", 3) == alone


def test_the_seed_decides_what_is_sampled(engine, small_model, tune):
    def sample(seed):
        return engine.transcribe(small_model, tune, *QUICK, "--temperature", 1, "--seed", seed).out

    assert sample(1) == sample(1) != sample(2)


def test_standard_input_is_read_like_a_file(engine, small_model, tune):
    piped = engine.transcribe(small_model, "-", *QUICK, stdin=tune.read_bytes()).out
    assert piped == engine.transcribe(small_model, tune, *QUICK).out != ""


def test_each_format_is_written_and_skip_existing_leaves_it(engine, small_model, tune, tmp_path):
    other = shutil.copy(tune, tmp_path / "other.wav")
    out = tmp_path / "out"
    flags = [*QUICK, "--output-dir", out, "--output-format", "all", "--skip-existing"]
    assert engine.transcribe(small_model, tune, *flags).out == ""
    assert sorted(os.listdir(out)) == [".plimsoll", "tune.json", "tune.srt", "tune.tsv", "tune.txt", "tune.vtt"]
    text = (out / "tune.txt").read_text()
    (out / "tune.txt").write_text("edited")
    assert "skipping 1 of 2" in engine.transcribe(small_model, tune, other, *flags).err
    assert (out / "tune.txt").read_text() == "edited"
    assert (out / "other.txt").read_text() == text


def test_skip_existing_does_not_skip_a_partial_transcript(engine, small_model, tune, tmp_path):
    path, out = tmp_path / "call.wav", tmp_path / "out"
    flags = [path, *QUICK, "--output-dir", out, "--skip-existing"]
    path.write_bytes(tune.read_bytes()[:50_000])
    engine.transcribe(small_model, *flags, code=1)
    assert sorted(os.listdir(out)) == [".plimsoll", "call.damaged", "call.txt"]
    shutil.copy(tune, path)
    engine.transcribe(small_model, *flags)
    assert sorted(os.listdir(out)) == [".plimsoll", "call.txt"]
    assert (out / "call.txt").read_text() == engine.transcribe(small_model, tune, *QUICK).out


def test_a_wav_that_has_grown_is_transcribed_again(engine, small_model, tmp_path):
    sound, path = sounds.noise(2, 0.1), tmp_path / "call.wav"
    flags = [path, *QUICK, "--output-dir", tmp_path, "--output-format", "json", "--skip-existing"]
    for seconds in (1, 2):
        sounds.write(path, sound[: len(sound) * seconds // 2])
        engine.transcribe(small_model, *flags)
        assert json.loads((tmp_path / "call.json").read_text())["duration"] == seconds


def test_a_file_in_the_way_fails_its_input_alone_until_overwrite_is_given(engine, small_model, tune, tmp_path):
    mine, other = tmp_path / "tune.txt", shutil.copy(tune, tmp_path / "other.wav")
    mine.write_text("my notes")
    mine.chmod(0o600)
    flags = [tune, other, *QUICK, "--output-dir", tmp_path]
    error = engine.transcribe(small_model, *flags, code=1).err
    assert f"{mine} exists" in error and "--overwrite" in error and mine.read_text() == "my notes"
    engine.transcribe(small_model, *flags, "--overwrite")
    assert (mine.read_text(), mine.stat().st_mode & 0o777) == ((tmp_path / "other.txt").read_text(), 0o600)


def test_a_pipe_replaces_nothing_and_a_redirected_file_is_known(engine, small_model, tune, tmp_path):
    flags = ["-", *QUICK, "--output-dir", tmp_path]
    for _ in range(2):
        with tune.open() as file:
            command = [engine.program, "--task", "transcription", "--model", small_model, "--quiet", *flags]
            subprocess.run(command, stdin=file, check=True)
    for skipping in ([], ["--skip-existing"]):
        error = engine.transcribe(small_model, *flags, *skipping, stdin=tune.read_bytes(), code=1).err
        assert "may be of another recording" in error


def test_limits_and_closed_streams_end_in_errors_and_not_in_signals(engine, small_model, tune, tmp_path):
    def run(*launcher, flags=(), **how):
        command = [engine.program, "--task", "transcription", "--model", small_model, *QUICK, tune, *flags]
        return subprocess.run([*launcher, *command], text=True, **({"stderr": subprocess.PIPE} | how))

    to_folder = ["--output-dir", tmp_path, "--output-format", "json"]
    limited = run("prlimit", "--fsize=10", flags=to_folder)
    assert limited.returncode == 1 and "tune.json: File too large" in limited.stderr
    with (tmp_path / "printed").open("w") as printed:
        limited = run("prlimit", "--fsize=1", stdout=printed)
    assert limited.returncode == 1 and "standard output: File too large" in limited.stderr
    closed = run("sh", "-c", 'exec "$@" >&-', "sh")
    assert closed.returncode == 1 and "cannot write standard output" in closed.stderr

    reading, writing = os.pipe()
    os.close(reading)
    assert run(flags=to_folder, stderr=writing).returncode == 0
    os.close(writing)
    assert json.loads((tmp_path / "tune.json").read_text())["segments"]


def test_a_clash_of_names_is_refused_before_starting(engine, tune, tmp_path):
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        shutil.copy(tune, tmp_path / name / "call.wav")
    sounds.convert(tune, tmp_path / "call.mp3")
    for second in ("b/call.wav", "call.mp3"):
        inputs = [tmp_path / "a/call.wav", tmp_path / second]
        error = engine.transcribe(tmp_path / "no-model", *inputs, "--output-dir", tmp_path / "out", code=2).err
        assert all(str(path) in error for path in inputs)


def test_bad_inputs_are_named_and_the_others_are_finished(engine, small_model, tune, tmp_path):
    (tmp_path / "zero.wav").write_bytes(b"")
    (tmp_path / "notes.mp3").write_text("These are not sounds.\n" * 100)
    whole = sounds.convert(tune, tmp_path / "whole.m4a").read_bytes()
    (tmp_path / "cut.m4a").write_bytes(whole[: whole.rindex(b"moov") - 4])
    bad = [tmp_path / name for name in ("missing.wav", "zero.wav", "notes.mp3", "cut.m4a")]
    run = engine.transcribe(small_model, *bad, tune, *QUICK, "--output-dir", tmp_path / "out", code=1)
    assert all(f"{path}: " in run.err for path in bad)
    assert "moov" in run.err
    assert sorted(os.listdir(tmp_path / "out")) == [".plimsoll", "tune.txt"]


def test_a_name_cannot_steer_the_terminal(engine, small_model, tmp_path):
    error = engine.transcribe(small_model, tmp_path / "a\x1b[2J\x9b2J.wav", code=1).err
    assert "a\\u001b[2J\\u009b2J.wav: " in error


def test_a_wav_with_no_samples_is_an_empty_transcript(engine, small_model, tmp_path):
    document = engine.transcripts(small_model, sounds.write(tmp_path / "none.wav"))[0]
    assert (document["text"], document["segments"], document["duration"]) == ("", [], 0)


def test_a_killed_run_leaves_only_whole_files(engine, small_model, tune, tmp_path):
    out = tmp_path / "out"
    flags = ["--task", "transcription", "--model", small_model, *QUICK, "--output-format", "json", "--output-dir", out]
    endless = sounds.write(tmp_path / "long.wav", sounds.music(200)).read_bytes()
    command = [engine.program, *flags, "--max-num-seqs", "1", tune, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        # Once this is taken, the first input is done and the second is under way.
        process.stdin.write(endless[: len(endless) // 2])
        process.stdin.flush()
        process.kill()
    assert sorted(os.listdir(out)) == [".plimsoll", "tune.json"]
    assert json.loads((out / "tune.json").read_text())["segments"]


def test_a_terminal_gets_a_progress_bar(engine, small_model, tmp_path):
    path = sounds.write(tmp_path / "long.wav", sounds.music(70))
    ours, theirs = pty.openpty()
    command = [engine.program, "--task", "transcription", "--model", small_model, *QUICK, path]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "transcribing" in shown and "%" in shown


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--prompt", "word " * 30], "this model takes at most 23"),
        (["--beam-size", 2, "--temperature", 0.5], "temperature of 0"),
        (["--beam-size", 4, "--max-num-seqs", 2], "each of the 4 beams"),
        (["--max-model-len", 20], "needs at least 48"),
        (["--language", "translate"], "does not know the language"),
    ],
)
def test_options_that_the_model_cannot_take_are_refused(engine, small_model, tune, flags, message):
    assert message in engine.transcribe(small_model, tune, *flags, code=2).err


def test_an_english_only_model_refuses_other_languages(engine, small_model, tune, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")
    (model / "generation_config.json").write_text('{"is_multilingual": false}')
    assert engine.transcripts(model, tune)[0]["language"] == "en"
    assert "only English" in engine.transcribe(model, tune, "--language", "de", code=2).err
    assert "only English" in engine("--task", "translation", "--model", model, tune, code=2).err


@pytest.mark.parametrize("damage", ["missing", "shape", "nan", "truncated"])
def test_a_faulty_checkpoint_names_the_file_and_the_tensor(engine, small_model, tune, tmp_path, damage):
    path = shutil.copytree(small_model, tmp_path / "model") / "model.safetensors"
    tensors = safetensors.numpy.load_file(small_model / path.name)
    name = max(tensors) if damage == "truncated" else "model.decoder.layers.1.fc1.weight"
    if damage == "missing":
        del tensors[name]
    elif damage == "shape":
        tensors[name] = tensors[name][1:]
    elif damage == "nan":
        tensors[name] = tensors[name] * float("nan")
    path.write_bytes(safetensors.numpy.save(tensors)[: -4 if damage == "truncated" else None])
    error = engine.transcribe(path.parent, tune, code=1).err
    assert str(path) in error and name in error
