"""Several models and a server in one plan. Only config.json is read."""

import copy
import itertools
import json
import os
import re
import subprocess

import pytest
import yaml

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
SCRATCH = ("activations and logits", "kernel workspace")


def described(folder, config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


@pytest.fixture
def models(tmp_path, shape, small_vision_model):
    """Entries of `models:`, by name."""
    text = {"architectures": ["LlamaForCausalLM"], "hidden_size": 512, "intermediate_size": 1024}
    text |= {"num_hidden_layers": 8, "num_attention_heads": 8, "max_position_embeddings": 32_768}
    folders = {
        "chat": described(tmp_path / "chat", text),
        "vision": str(small_vision_model),
        "speech": str(shape("tiny")),
    }
    return {name: {"model": folder, "served-model-name": name} for name, folder in folders.items()}


@pytest.fixture
def run(engine, tmp_path):
    def run_command(entries, *flags, top=None, command="plan", **how):
        config = tmp_path / "deployment.yaml"
        keys = {"threads": 2, "spool-dir": "/var/tmp"} | (top or {}) | {"models": list(entries)}
        config.write_text(yaml.safe_dump(keys))
        return engine(command, "--config", config, *flags, **how)

    return run_command


@pytest.fixture
def plan(run):
    return lambda entries, *flags, **how: run(entries, "--json", *flags, **how).documents()[0]


def items(plan):
    lines = {": ".join(filter(None, [one.get("model"), one["name"]])): one["bytes"] for one in plan["host"]["items"]}
    assert len(lines) == len(plan["host"]["items"])
    return lines


def bytes_of(plan, model):
    return sum(item["bytes"] for item in plan["host"]["items"] if item.get("model") == model)


def test_every_budget_is_kept_and_used(plan, models):
    least = plan(models.values())["host"]["minimum_bytes"]
    for budget in (least, least + 7 * MIB, least + 100 * MIB, least + 900 * MIB):
        report = plan(models.values(), "--host-memory", budget)
        host = report["host"]
        assert 0.98 * budget < sum(items(report).values()) == host["planned_bytes"] <= budget
        assert host["minimum_bytes"] == least
        assert [model["served_names"] for model in report["models"]] == [["chat"], ["vision"], ["speech"]]
    for budget in (least - 1, least - MIB):
        assert not plan(models.values(), "--host-memory", budget, code=3)["fits"]


def test_a_larger_budget_lowers_nothing_and_the_server_shrinks_before_a_context(plan, models):
    least = plan(models.values())["host"]["minimum_bytes"]
    before, cuts = [], []
    for more in (0, 9, 60, 200, 450, 700, 1000, 1400, 2000, 5000):
        report = plan(models.values(), "--host-memory", least + more * MIB)
        sizes = [one for part in (*report["models"], report["server"]) for one in part.values() if type(one) is int]
        sizes.append(items(report).get("media cache", 0))
        assert all(now >= then for now, then in zip(sizes, before, strict=False)), (sizes, before)
        before = sizes
        cuts.append(report["models"][0]["max_model_len"] < 32_768)
        assert not cuts[-1] or (report["server"]["max_connections"], sizes[-1]) == (48, 0)
    assert cuts[3] and not cuts[-1]


def test_the_order_of_the_models_changes_no_size(plan, models):
    budget = plan(models.values())["host"]["minimum_bytes"] + 150 * MIB
    sizes = []
    for order in itertools.permutations(models.values()):
        report = plan(order, "--host-memory", budget)
        capacities = {model["name"]: model | {"settings": None} for model in report["models"]}
        sizes.append((items(report), capacities, report["server"]))
    assert all(each == sizes[0] for each in sizes)


def test_what_is_used_in_turns_is_counted_once(plan, models):
    roomy = ("--host-memory", "512GiB")
    together = items(plan(models.values(), *roomy))
    alone = {name: items(plan([entry], *roomy)) for name, entry in models.items()}
    # Only beside text does speech keep its encoder out of the scratch arena.
    parts = [alone["vision"], items(plan([models["chat"], models["speech"]], *roomy))]
    assert sum(together[line] for line in SCRATCH) == max(sum(own[line] for line in SCRATCH) for own in parts)
    for line in ("prompt preparation", "media cache", "threads", "server"):
        assert together[line] == max(own.get(line, 0) for own in alone.values()) > 0
    for name, own in alone.items():
        for line in ("weights", "K/V pages", "tokenizer"):
            assert together[f"{name}: {line}"] == own[line]
    assert together["vision: image decoding"] == alone["vision"]["image decoding"]
    assert not [line for line in together if line.endswith((*(f": {line}" for line in SCRATCH), ": media cache"))]


def test_an_encoder_has_activations_of_its_own_only_beside_text_and_with_room(plan, models):
    def owners(entries, budget):
        lines = plan(entries, "--host-memory", budget)["host"]["items"]
        return [line.get("model") for line in lines if line["name"] == "encoder activations"]

    assert owners(models.values(), "2GiB") == ["vision", "speech"]
    assert owners([models["speech"]], "2GiB") == []
    assert "speech" not in owners(models.values(), plan(models.values())["host"]["minimum_bytes"])


def test_slack_is_shared_equally_and_what_one_leaves_goes_to_the_others(plan, models):
    twins = [models["chat"] | {"served-model-name": name} for name in "ab"]
    frugal = models["chat"] | {"served-model-name": "c", "max-model-len": 512, "max-num-seqs": 1, "grammar-memory": MIB}
    top = {"max-connections": 32}
    budget = plan([*twins, frugal], top=top)["host"]["minimum_bytes"]
    least, roomy = (plan([*twins, frugal], "--host-memory", budget + more, top=top) for more in (0, 600 * MIB))
    a, b, c = (bytes_of(roomy, name) - bytes_of(least, name) for name in "abc")
    assert a == pytest.approx(b, rel=0.1) and min(a, b) > 200 * MIB and c < MIB


def apply(remedy, entries):
    """The entries and flags after a user has done what the remedy says."""
    entries, flags = copy.deepcopy(entries), []
    for part in remedy.split("; "):
        if found := re.fullmatch(r"in the entry of (\w+), (.*)", part):
            entries[found[1]] |= yaml.safe_load(found[2].replace(" and ", "\n"))
        else:
            flags += part.split()
    return entries.values(), flags


@pytest.mark.parametrize(
    ("top", "own", "flags", "named"),
    [
        ({}, {"chat": {"max-model-len": 32_768}}, [], "max-model-len"),
        ({"kv-cache-memory-bytes": "1GiB"}, {}, [], "kv-cache-memory-bytes"),
        ({}, {"chat": {"kv-cache-memory-bytes": "2GiB"}}, ["--kv-cache-memory-bytes", "1GiB"], "kv-cache-memory-bytes"),
        ({"mm-processor-cache-gb": 2}, {}, [], "mm-processor-cache-gb"),
        ({}, {}, ["--mm-processor-cache-gb", 2], "mm-processor-cache-gb"),
        ({"max-image-pixels": "40m"}, {}, [], "max-image-pixels"),
        ({}, {"vision": {"limit-mm-per-prompt": {"image": 100}}}, [], "limit-mm-per-prompt"),
        ({"max-connections": 4000}, {}, [], "max-connections"),
        ({"max-body-size": "1GiB"}, {"chat": {"max-model-len": 32_768}}, [], "max-body-size"),
    ],
)
def test_a_refusal_names_what_binds_and_remedies_that_work(run, plan, models, top, own, flags, named):
    budget = plan(models.values())["host"]["minimum_bytes"] + 30 * MIB
    entries = {name: entry | own.get(name, {}) for name, entry in models.items()}
    top = top | {"host-memory": budget}
    refused = run(entries.values(), "--json", *flags, top=top, code=3)
    [report] = refused.documents()
    shortfall = report["host"]["minimum_bytes"] - budget
    amount = f"{shortfall / GIB:.2f} GiB" if shortfall >= GIB else f"{shortfall / MIB:.1f} MiB"
    assert re.search(rf"chat, vision and speech do not fit: .*{named}.* {amount} more", refused.err)
    assert named in report["remedies"][0]
    for remedy in report["remedies"]:
        assert f"\n  {remedy}\n" in refused.err
        changed, more_flags = apply(remedy, entries)
        assert plan(changed, *flags, *more_flags, top=top)["fits"]


def test_quantizing_is_offered_when_nothing_binds(plan, models):
    least = plan(models.values())["host"]["minimum_bytes"]
    for shortfall, parts in ((MIB, 1), (70 * MIB, 3)):
        top = {"host-memory": least - shortfall}
        remedies = plan(models.values(), top=top, code=3)["remedies"]
        assert remedies[0].count("quantization: int8") == parts
        for remedy in remedies:
            changed, flags = apply(remedy, models)
            assert plan(changed, *flags, top=top)["fits"]


def test_the_table_says_whose_each_line_and_setting_is(run, models):
    models["chat"] |= {"max-num-seqs": 3, "served-model-name": ["chat", "gpt"]}
    table = run(models.values(), "--host-memory", "600MiB", "--verbose").out
    for line in (
        r"Served as +chat, gpt",
        r"speech: weights +72\.\d MiB",
        r"At once +\d+ connections\n  Bodies +up to",
        r"Settings of chat\n(  .*\n)*  max-num-seqs +3 +\(.*deployment.yaml:\d+\)",
    ):
        assert re.search(line, table), table


def test_a_setting_that_a_model_cannot_take_names_the_model(run, models):
    error = run(models.values(), top={"max-model-len": 1000}, code=2).err
    assert "speech: max-model-len is 1000, but this model has at most 448" in error


def test_keys_for_all_reach_only_the_models_that_have_them(plan, models):
    usual = items(plan(models.values(), "--host-memory", "512GiB"))
    halved = items(plan(models.values(), "--host-memory", "512GiB", top={"kv-cache-dtype": "int8"}))
    assert halved["chat: K/V pages"] < 0.6 * usual["chat: K/V pages"]
    assert halved["speech: K/V pages"] == usual["speech: K/V pages"]


def test_the_server_takes_what_its_models_can_use(plan, models):
    def server(name, *flags):
        report = plan([models[name]], *flags)
        return report["server"] | report["models"][0] | items(report)

    speech, chat, vision = (server(name, "--host-memory", "512GiB") for name in ("speech", "chat", "vision"))
    assert speech["max_body_bytes"] <= 32 * KIB and speech["spool_bytes"] == 8 * GIB
    assert speech["open inputs (ledger)"] > 8 * 5 * MIB + 90 * MIB
    assert 16 * chat["max_model_len"] < chat["max_body_bytes"] < 8 * MIB and chat["spool_bytes"] == 0
    assert vision["max_body_bytes"] > vision["max_image_pixels"] * 4 / 3
    assert (chat["max_connections"], server("speech")["max_connections"]) == (512, 256)
    assert chat["requests (ledger)"] > 512 * 4 * chat["max_model_len"]
    assert "media fetcher" not in vision and "media fetcher" in server("vision", "--allowed-media-domains=example.org")
    given = server("chat", "--max-connections=7", "--max-body-size=9MiB")
    assert (given["max_connections"], given["max_body_bytes"]) == (7, 9 * MIB)
    assert given["request bodies (ledger)"] > 18 * MIB


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="there is no tmpfs to spool to")
def test_a_spool_on_tmpfs_is_in_the_plan(engine, run, plan, models):
    speech, in_memory = [models["speech"]], {"spool-dir": "/dev/shm/not-made-yet"}
    on_disk = plan(speech)
    assert "spool on tmpfs" not in items(on_disk)
    assert items(on_disk)["spool's unwritten pages"] == on_disk["server"]["max_connections"] * MIB // 8
    assert "spool on tmpfs" not in items(plan([models["chat"]], top=in_memory))
    assert "spool on tmpfs" in items(engine.plan(speech[0]["model"], env=os.environ | {"TMPDIR": "/dev/shm"}))

    roomy = plan(speech, "--host-memory", "8GiB", top=in_memory)
    assert items(roomy)["spool on tmpfs"] == roomy["server"]["spool_bytes"] == 256 * MIB
    top = in_memory | {"host-memory": roomy["host"]["planned_bytes"] - 200 * MIB}
    tight = plan(speech, top=top)
    assert 8 * MIB < tight["server"]["spool_bytes"] < 60 * MIB
    assert any(notice.startswith("spool-size lowered") for notice in tight["notices"])

    refusal = run(speech, top=top | {"spool-size": "1GiB"}, code=3).err
    assert "with spool-size 1.00 GiB on tmpfs" in refusal
    assert plan(speech, *re.findall(r"--spool-size \d+", refusal)[0].split(), top=top | {"spool-size": "1GiB"})["fits"]


def test_address_space_is_left_for_the_stack_of_each_connection(engine, models, unsanitized):
    def budget(connections):
        command = ["prlimit", f"--as={GIB}", engine.program, "plan", models["chat"]["model"], "--json"]
        done = subprocess.run([*command, f"--max-connections={connections}"], capture_output=True, check=True)
        return json.loads(done.stdout)["host"]["budget_bytes"]

    # The part of a stack that is never touched, and its guard.
    assert budget(10) - budget(1010) > 1000 * (64 + 64) * KIB


def test_base_at_int8_is_served_in_192_mib(engine, whisper_base):
    report = engine.plan(whisper_base, "-q", "int8", "--host-memory", "192MiB", "--threads=2", "--spool-dir=/var/tmp")
    assert report["fits"] and "word timestamps" in items(report)


def test_a_profile_measures_each_model_at_its_joint_capacity(
    plan, small_model, small_text_model, small_vision_model, unsanitized
):
    entries = [{"model": str(folder)} for folder in (small_model, small_vision_model, small_text_model)]
    budget = ("--host-memory", plan(entries)["host"]["minimum_bytes"] + 20 * MIB)
    planned, profiled = plan(entries, *budget), plan(entries, *budget, command="profile")
    assert profiled["host"] == planned["host"]
    for model in profiled["models"]:
        assert 0.5 * model["planned_bytes"] < model["measured_bytes"] <= model["planned_bytes"]


def test_a_tokenizer_and_its_template_may_come_from_another_folder(engine, small_text_model, tmp_path):
    bare = tmp_path / "bare"
    bare.mkdir()
    for file in small_text_model.iterdir():
        if not file.name.startswith(("tokenizer", "chat_template", "special_tokens")):
            (bare / file.name).symlink_to(file)
    ask = ("--prompt", "Hi", "--max-tokens", 8)
    assert "tokenizer.json" in engine.generate(bare, *ask, code=1).err
    assert (
        engine.generate(bare, *ask, "--tokenizer", small_text_model).out == engine.generate(small_text_model, *ask).out
    )
    assert "tokenizer.json" in engine.generate(small_text_model, *ask, "--tokenizer", bare, code=1).err


def test_keys_for_images_at_the_top_are_for_the_models_that_take_images(run, plan, models):
    keys = {
        "mm-processor-kwargs": {"do_image_splitting": False},
        "limit-mm-per-prompt": {"image": 2},
        "max-image-pixels": 1_000_000,
        "image-background": "black",
    }
    budget = ("--host-memory", "2GiB")
    in_its_entry = plan((models | {"vision": models["vision"] | keys}).values(), *budget)
    assert items(plan(models.values(), *budget, top=keys)) == items(in_its_entry)

    wrong = {"mm-processor-kwargs": {"max_pixels": 5}}
    assert "the model vision: --mm-processor-kwargs" in run(models.values(), top=wrong, code=2).err
    assert "the model chat: --mm-processor-kwargs" in run([models["chat"] | wrong], code=2).err
