"""`engine plan`, refusals and configuration, none of which needs weights."""

import collections
import random
import re
import subprocess

import pytest
from mock_hub import MockHub

MIB = 1 << 20


def item(plan, name):
    return next(item["bytes"] for item in plan["host"]["items"] if item["name"] == name)


@pytest.mark.parametrize(
    ("size", "parameters"),
    [
        ("tiny", 37_760_640),
        ("base", 72_593_920),
        ("small", 241_734_912),
        ("medium", 763_857_920),
        ("large-v3", 1_543_490_560),
        ("large-v3-turbo", 808_878_080),
        ("distil-large-v3", 756_405_760),
    ],
)
def test_every_size_is_planned_from_its_config_alone(engine, shape, size, parameters):
    folder = shape(size)
    plan = engine.plan(folder, "--host-memory", "8GiB")
    host = plan["host"]
    assert plan["fits"] and plan["devices"] == []
    assert host["minimum_bytes"] < host["planned_bytes"] == sum(i["bytes"] for i in host["items"]) <= 8192 * MIB
    assert host["budget_bytes"] == 8192 * MIB
    assert plan["models"][0]["max_model_len"] == 448
    assert item(plan, "weights") == pytest.approx(2 * parameters, rel=0.005)
    assert item(engine.plan(folder, "--host-memory", "8GiB", "-q", "int8"), "weights") < 1.05 * parameters


def test_the_table_has_groups_and_a_bar_and_with_verbose_every_item(engine, shape):
    flags = [shape("base"), "--task=transcription", "--host-memory", "300MiB"]
    table, verbose = (engine("plan", *flags, *more).out for more in ([], ["--verbose"]))
    host = engine.plan(*flags)["host"]
    groups = collections.Counter()
    for line in host["items"]:
        groups[line["group"]] += line["bytes"]
        row = rf"^    {re.escape(line['name'])} +\d"
        assert re.search(row, verbose, re.M) and not re.search(row, table, re.M)
    assert groups.keys() == {"weights", "KV cache", "working space", "requests", "overheads"}
    for group, size in groups.items():
        marks = re.search(rf"^  {group} +{size / MIB:.1f} MiB *(#*)$", table, re.M)[1]
        assert len(marks) == round(30 * size / host["budget_bytes"])
    used, free = re.search(r"planned +2\d\d\.\d MiB +\[(#*)(\.*)\] fits", table).groups()
    assert (len(used), len(used + free)) == (round(30 * host["planned_bytes"] / host["budget_bytes"]), 30)
    assert re.search(r"budget +300\.0 MiB +host-memory", table)
    assert re.search(r"At once +\d recordings?, ", table) and "max-num-seqs lowered from 8 to " in table
    assert table.isascii() and len(table.splitlines()) <= 24
    assert "] too much" in engine("plan", *flags, "--host-memory", "200MiB", code=3).out


def test_a_refusal_comes_before_any_weight_is_downloaded(engine, small_model, tune, tmp_path):
    with MockHub(small_model) as hub:
        env = hub.environment(tmp_path)
        engine.transcribe(hub.name, tune, "--host-memory", "5MiB", env=env, code=3)
        assert "klingon" in engine.transcribe(hub.name, tune, "--language", "Klingon", env=env, code=2).err
        assert "model.safetensors" not in hub.downloaded()
        online = engine.transcribe(hub.name, tune, env=env).out
        assert "model.safetensors" in hub.downloaded()
    assert engine.transcribe(hub.name, tune, env=env).out == online == engine.transcribe(small_model, tune).out


def test_an_address_space_limit_is_a_budget(engine, shape, unsanitized):
    def profile(mebibytes):
        command = ["prlimit", f"--as={mebibytes * MIB}", engine.program, "profile", shape("tiny", encoder_layers=1)]
        return subprocess.run([*command, "--load-format", "dummy"], capture_output=True, text=True)

    refused = profile(300)
    assert refused.returncode == 3 and "address-space limit" in refused.stderr
    fitted = profile(450)
    assert fitted.returncode == 0 and "max-num-seqs lowered" in fitted.stdout, fitted.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"d_model": None}, 'config.json: "d_model" is missing'),
        ({"encoder_layers": "six"}, '"encoder_layers" must be a whole number'),
        ({"decoder_attention_heads": 7}, '"decoder_attention_heads" must divide d_model'),
        ({"activation_function": "relu"}, '"activation_function" must be "gelu"'),
        ({"architectures": ["Novel"]}, "no plugin runs the architecture Novel"),
        ({"architectures": None}, '"architectures" is missing'),
    ],
)
def test_a_faulty_config_is_named(engine, shape, changes, message):
    assert message in engine("plan", shape("base", **changes), code=1).err


def test_a_damaged_side_file_is_not_taken_for_a_missing_one(engine, shape):
    folder = shape("base")
    (folder / "generation_config.json").write_text("{")
    assert "generation_config.json" in engine("plan", folder, code=1).err


def test_an_absent_gpu_is_refused(engine, shape):
    assert "device is cuda, but" in engine("plan", shape("base"), "--device", "cuda", code=2).err


def test_false_and_zero_are_values(engine, shape, tmp_path):
    config = tmp_path / "job.yaml"
    config.write_text("temperature-fallback: false\nseed: 0\n")
    settings = engine.plan(shape("tiny"), "--config", config)["settings"]
    assert settings["temperature-fallback"] == {"value": "false", "source": f"{config}:1"}
    assert settings["seed"] == {"value": "0", "source": f"{config}:2"}


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("threads: 1\nhost-memroy: 1GiB\n", ["job.yaml:2", "host-memroy", "host-memory"]),
        ("beam-size: 2\nthreads: 1\nbeam_size: 3\n", ["job.yaml:3", "beam", "line 1"]),
    ],
)
def test_a_misspelt_or_repeated_key_is_an_error_with_its_line(engine, tmp_path, text, parts):
    (tmp_path / "job.yaml").write_text(text)
    error = engine("plan", "--config", tmp_path / "job.yaml", code=2).err
    assert all(part in error for part in parts), error


def test_precedence_does_not_depend_on_order(engine, shape, tmp_path):
    config = tmp_path / "job.yaml"
    lines = [f"model: {shape('tiny')}", "max-num-seqs: 2", "quantization: int8", "host-memory: 1GiB"]
    for seed in range(3):
        random.Random(seed).shuffle(lines)
        config.write_text("\n".join(lines))
        for flags in (["--max-num-seqs", 3, "--config", config], ["--config", config, "--max_num_seqs=3"]):
            table = engine("plan", *flags, "--verbose").out
            assert "3 recordings," in table
            assert re.search(r"max-num-seqs +3 +\(flag\)", table)
            assert re.search(rf"quantization +int8 +\(.*job.yaml:{lines.index('quantization: int8') + 1}\)", table)
