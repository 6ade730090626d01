"""The retrieval example, on the published models of its deployment."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import yaml
from downloads import downloading
from server_process import Server

ROOT = Path(__file__).resolve().parents[2]
CONFIG = ROOT / "configs" / "retrieval.yaml"
NOTES = {
    "harbour.txt": [
        "The ferry to Skarra leaves from the north pier at 7:40 every morning.",
        "The harbour office sells tide tables, and is closed on Sundays.",
        "Fishing boats unload at the south pier before dawn.",
    ],
    "village.txt": [
        "The bakery on Mill Lane is run by Ingrid Halvorsen.",
        "The bus to the airport leaves the square at 9:15.",
        *(f"House number {number} on Church Road was painted in {1950 + number % 70}." for number in range(300)),
    ],
}


def test_it_embeds_reranks_and_answers_inside_its_budget(build, tmp_path, unsanitized, record_property):
    for entry in yaml.safe_load(CONFIG.read_text())["models"]:
        with downloading(entry["model"]):
            huggingface_hub.snapshot_download(entry["model"], allow_patterns=["*.json", "*.safetensors", "*.jinja"])
    for name, paragraphs in NOTES.items():
        (tmp_path / name).write_text("\n\n".join(paragraphs))

    with Server(build, "--config", CONFIG) as server:
        env = os.environ | {"OPENAI_BASE_URL": f"{server.url}/v1", "OPENAI_API_KEY": "none", "no_proxy": "127.0.0.1"}
        for question, fact, file in [
            ("When does the ferry to Skarra go?", "7:40", "harbour.txt"),
            ("Who runs the bakery?", "Ingrid", "village.txt"),
        ]:
            command = [sys.executable, ROOT / "examples" / "clients" / "retrieve.py", question, *NOTES]
            done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path)
            assert done.returncode == 0, done.stderr
            answer, best, *others = done.stdout.splitlines()
            assert fact in answer and file in best and fact in best and len(others) == 2
        server.wait_until_idle()
        host = server.memory()["host"]
        record_property("peak_bytes", server.peak_bytes())
        assert server.peak_bytes() <= host["planned_bytes"] <= host["budget_bytes"] == 2**30
