"""/memory and /metrics."""

import base64
import json
import math
from contextlib import ExitStack

import pictures
import pytest
import sounds
from prometheus_client.parser import text_string_to_metric_families
from server_process import Server, wait_for

MODELS = ["text", "vision", "speech"]
HISTOGRAMS = ["time_to_first_token", "inter_token_latency", "e2e_request_latency", "request_queue_time"]
DRAFT_COUNTERS = ["drafts", "draft_tokens", "accepted_tokens", "accepted_tokens_per_pos"]
VLLM_METRICS = {
    **dict.fromkeys(["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"], "gauge"),
    **dict.fromkeys(["prompt_tokens", "generation_tokens", "request_success", "num_preemptions"], "counter"),
    **dict.fromkeys(["prefix_cache_queries", "prefix_cache_hits", "mm_cache_queries", "mm_cache_hits"], "counter"),
    **{f"spec_decode_num_{name}": "counter" for name in DRAFT_COUNTERS},
    **{f"{name}_seconds": "histogram" for name in HISTOGRAMS},
}


class Scrape:
    def __init__(self, server):
        self.reply = server.http.get("/metrics").raise_for_status()
        self.families = list(text_string_to_metric_families(self.reply.text))

    def samples(self, name, **labels):
        every = (sample for family in self.families for sample in family.samples)
        return [sample for sample in every if sample.name == name and sample.labels.items() >= labels.items()]

    def value(self, name, **labels):
        [sample] = self.samples(name, **labels)
        return sample.value


def changes(server, action):
    """What `action` returned, and a function that tells how far a metric moved meanwhile."""
    server.wait_until_idle()
    before = Scrape(server)
    result = action()
    server.wait_until_idle()
    after = Scrape(server)
    return result, lambda name, **labels: after.value(name, **labels) - before.value(name, **labels)


def test_memory_is_the_plan_and_what_is_live(build, engine, three_models):
    arguments = ["--config", three_models, "--threads", 1, "--host-memory", "1GiB"]
    with Server(build, *arguments, "--api-key", "sesame-1234") as server:
        assert server.http.get("/memory").status_code == 401
        assert "sesame" not in Scrape(server).reply.text
        peak_before = server.peak_bytes()
        reply = server.http.get("/memory", headers={"Authorization": "Bearer sesame-1234"})
        peak_after = server.peak_bytes()
    assert "sesame" not in reply.text
    report = reply.json()
    live = report.pop("live")
    [plan] = engine("plan", "--json", *arguments, "--api-key", "sesame-1234", "--port", 0).documents()
    plan["settings"]["json"] = report["settings"]["json"]
    assert report == plan
    # The kernel's count of resident pages lags a little.
    assert 0.9 * peak_before <= live["peak_resident_bytes"] <= 1.1 * peak_after
    assert 0 < live["resident_bytes"] <= live["peak_resident_bytes"] <= plan["host"]["planned_bytes"]
    assert live["connections"] >= 1
    for model in live["models"]:
        use = model.pop("kv_cache")
        assert use["floor_bytes"] > use["held_bytes"] == use["cached_bytes"] == use["borrowed_bytes"] == 0
        assert use["shared"] == (model["kind"] != "speech")
        assert [model.pop(key) for key in ("on_demand", "resident", "loads")] == [False, True, 0]
    assert live["models"] == [
        {"name": name, "kind": name, "running": 0, "waiting": 0, "kv_cache_usage": 0} for name in MODELS
    ]
    shared = [(name, None) for name in ("small bodies", "large bodies", "spool")]
    assert [(one["name"], one.get("model")) for one in live["ledgers"]] == shared + [("requests", m) for m in MODELS]
    assert all(one["capacity_bytes"] > one["reserved_bytes"] == one["waiting"] == 0 for one in live["ledgers"])


def test_every_model_has_each_of_vllms_metrics(server):
    scrape = Scrape(server)
    assert scrape.reply.headers["content-type"].startswith("text/plain; version=0.0.4")
    # The parser splits a family whose heading is repeated, or whose series are apart.
    families = {family.name: family for family in scrape.families}
    assert len(families) == len(scrape.families)
    assert all(family.documentation and family.type != "unknown" for family in scrape.families)
    for name, kind in VLLM_METRICS.items():
        family = families.pop(f"vllm:{name}")
        assert family.type == kind
        assert {sample.labels["model_name"] for sample in family.samples} == set(MODELS)
    assert all(name.startswith("plimsoll_") for name in families)
    series = [line.rpartition(" ")[0] for line in scrape.reply.text.splitlines() if not line.startswith("#")]
    assert len(set(series)) == len(series)


def test_metrics_agree_with_memory(server):
    server.wait_until_idle()
    scrape, report = Scrape(server), server.memory()
    host, live = report["host"], report["live"]
    items = {(s.labels["item"], s.labels.get("model_name")): s.value for s in scrape.samples("plimsoll_planned_bytes")}
    assert items == {(item["name"], item.get("model")): item["bytes"] for item in host["items"]}
    assert sum(items.values()) == host["planned_bytes"]
    assert scrape.value("plimsoll_budget_bytes") == host["budget_bytes"]
    assert 0 < scrape.value("plimsoll_resident_bytes") <= scrape.value("plimsoll_peak_resident_bytes")
    for figure in ("capacity_bytes", "reserved_bytes", "waiting"):
        found = [
            (s.labels["ledger"], s.labels.get("model_name"), s.value)
            for s in scrape.samples(f"plimsoll_ledger_{figure}")
        ]
        assert found == [(one["name"], one.get("model"), one[figure]) for one in live["ledgers"]]
    assert live["media_cache"].pop("shared")
    for figure, value in live["media_cache"].items():
        assert scrape.value(f"plimsoll_media_cache_{figure}") == value


def test_text_moves_its_own_counters(server):
    def complete():
        body = {"prompt": list(range(100, 170)), "max_tokens": 9, "temperature": 0, "ignore_eos": True}
        return server.http.post("/v1/completions", json=body | {"model": "chat"}).raise_for_status()

    complete()
    _, moved = changes(server, complete)
    expected = {
        "prompt_tokens_total": 70,
        "generation_tokens_total": 9,
        "prefix_cache_queries_total": 70,
        "prefix_cache_hits_total": 64,
        "num_preemptions_total": 0,
        "time_to_first_token_seconds_count": 1,
        "inter_token_latency_seconds_count": 8,
        "e2e_request_latency_seconds_count": 1,
        "request_queue_time_seconds_count": 1,
    }
    assert {name: moved(f"vllm:{name}", model_name="text") for name in expected} == expected
    assert not any(moved(f"vllm:{name}", model_name="vision") for name in expected)
    reasons = ("stop", "length", "abort")
    assert [moved("vllm:request_success_total", model_name="text", finished_reason=r) for r in reasons] == [0, 1, 0]
    assert moved("plimsoll_device_seconds_total", model_name="text") > 0
    assert moved("plimsoll_device_seconds_total", model_name="speech") == 0

    scrape = Scrape(server)
    for name in HISTOGRAMS:
        buckets = scrape.samples(f"vllm:{name}_seconds_bucket", model_name="text")
        bounds, counts = [float(one.labels["le"]) for one in buckets], [one.value for one in buckets]
        assert bounds == sorted(set(bounds)) and bounds[-1] == math.inf
        assert counts == sorted(counts) and counts[-1] == scrape.value(f"vllm:{name}_seconds_count", model_name="text")
        # The sum lies between those of its buckets' ends.
        own = [count - below for count, below in zip(counts, [0, *counts], strict=False)]
        least, most = (sum(n * end for n, end in zip(own, ends, strict=False) if n) for ends in ([0, *bounds], bounds))
        assert least <= scrape.value(f"vllm:{name}_seconds_sum", model_name="text") <= most


def test_a_picture_that_comes_twice_is_found_once(server):
    url = "data:image/png;base64," + base64.b64encode(pictures.saved(pictures.noise(90, 70, seed=4711))).decode()

    def ask_twice():
        for question in ("What?", "Why?"):
            content = [{"type": "text", "text": question}, {"type": "image_url", "image_url": {"url": url}}]
            messages = [{"role": "user", "content": content}]
            server.client.chat.completions.create(model="vision", messages=messages, max_tokens=1)

    _, moved = changes(server, ask_twice)
    assert [moved(f"vllm:mm_cache_{name}_total", model_name="vision") for name in ("queries", "hits")] == [2, 1]
    cache = server.memory()["live"]["media_cache"]
    assert cache["capacity_bytes"] >= cache["used_bytes"] > cache["pinned_bytes"] == 0


def test_speech_is_counted(server, tmp_path):
    file = sounds.write(tmp_path / "a.wav", sounds.speak("One, two, three.", tmp_path))
    _, moved = changes(server, lambda: server.client.audio.transcriptions.create(model="speech", file=file))
    assert moved("vllm:e2e_request_latency_seconds_count", model_name="speech") == 1
    assert moved("vllm:request_success_total", model_name="speech", finished_reason="stop") == 1
    assert moved("vllm:generation_tokens_total", model_name="speech") > 0
    assert moved("plimsoll_device_seconds_total", model_name="speech") > 0


def test_replies_are_counted_by_status(server):
    server.http.get("/nowhere")
    _, moved = changes(server, lambda: [server.http.get("/nowhere") for _ in range(3)])
    assert [moved("plimsoll_replies_total", status=status) for status in ("404", "503")] == [3, 0]


def test_an_open_request_shows_until_its_client_leaves(server):
    # Its reply is far more than the sockets hold, so it cannot end while nobody reads.
    body = {"model": "text", "prompt": "Why?", "max_tokens": 2000, "ignore_eos": True, "logprobs": 20, "stream": True}

    def start_and_leave():
        with server.connect() as socket:
            text = json.dumps(body)
            head = f"POST /v1/completions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {len(text)}\r\n"
            socket.sendall(f"{head}Content-Type: application/json\r\n\r\n{text}".encode())
            wait_for(lambda: server.memory()["live"]["models"][0]["kv_cache_usage"], "the request to run")
            return Scrape(server), server.memory()["live"]

    (scrape, live), moved = changes(server, start_and_leave)
    assert [(model["running"], model["waiting"]) for model in live["models"]] == [(1, 0), (0, 0), (0, 0)]
    assert [one.get("model") for one in live["ledgers"] if one["reserved_bytes"]] == ["text"]
    assert scrape.value("vllm:num_requests_running", model_name="text") == 1
    assert 0 < scrape.value("vllm:kv_cache_usage_perc", model_name="text") <= 1
    assert scrape.value("plimsoll_ledger_reserved_bytes", model_name="text") > 0
    assert 2 <= scrape.value("plimsoll_connections") <= scrape.value("plimsoll_max_connections")
    assert moved("vllm:request_success_total", model_name="text", finished_reason="abort") == 1


def test_a_name_stays_text(build, small_text_model, tmp_path):
    folder = tmp_path / 'a"} 1 vllm:forged{b="\\n\\ é'
    folder.symlink_to(small_text_model)
    name = str(folder)
    with Server(build, name, "--threads", 1) as server:
        scrape, report = Scrape(server), server.memory()
    assert not scrape.samples("vllm:forged")
    assert {s.labels.get("model_name") for family in scrape.families for s in family.samples} == {name, None}
    assert report["models"][0]["name"] == report["live"]["models"][0]["name"] == name


@pytest.mark.usefixtures("unsanitized")
def test_scrapers_that_stall_hold_no_more_than_their_connections(build, small_text_model, tmp_path):
    """Eight models with long names make a scrape several times what a connection may hold."""
    models = [{"model": str(small_text_model), "served-model-name": f"{i}" * 200} for i in range(8)]
    (tmp_path / "many.yaml").write_text(json.dumps({"models": models, "max-model-len": 64, "idle-timeout": 600}))
    with Server(build, "--config", tmp_path / "many.yaml", "--threads", 1) as server, ExitStack() as stack:
        assert len(Scrape(server).reply.content) > 250_000
        before = server.status("RssAnon")
        for _ in range(40):
            socket = stack.enter_context(server.connect())
            socket.sendall(b"GET /metrics HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n" * 20)
            assert socket.recv(1)
        assert Scrape(server).value("plimsoll_connections") > 40
        # In KiB: what core/memory/serving.hpp allows for the header, the reply's buffer, the stack and the route.
        assert server.status("RssAnon") - before <= 40 * (16 + 8 + 32 + 24)
