"""What an engine needs of a node, by its plan, and the command that keeps it to that. Nothing here imports Ray."""

import json
import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


class PlanError(Exception):
    """The engine's own words: a wrong setting, a model that cannot be read, or what would fit."""


@dataclass(frozen=True)
class EngineJob:
    arguments: list[str]
    variables: dict[str, str]
    plan: dict[str, Any]

    def resources(self) -> dict[str, int]:
        """As options of a Ray task or actor."""
        host = self.plan["host"]
        return {"memory": host["budget_bytes"], "num_cpus": host["threads"], "num_gpus": len(self.plan["devices"])}

    def setting(self, key: str) -> str:
        return self.plan["settings"][key]["value"]

    def command(self, *more: str) -> list[str]:
        """The kernel kills this command when the thread that started it ends, however that comes about."""
        # A parent that died before setpriv ran sends no signal.
        unless_orphaned = ["sh", "-c", f'[ "$PPID" = {os.getpid()} ] && exec engine "$@"', "sh"]
        return ["setpriv", "--pdeathsig", "KILL", *unless_orphaned, *self.arguments, *more]

    def environment(self) -> dict[str, str]:
        return os.environ | self.variables


def plan_job(arguments: Sequence[str], gpus: str | None = None) -> EngineJob:
    """`gpus`, such as 2x24GiB, are those of one engine on a worker. This machine need not have them."""
    for_gpus = ["--gpus", gpus] if gpus else []
    first = _plan([*arguments, *for_gpus])
    host, gpu_count = first["host"], len(first["devices"])

    # Left to itself, an engine would size itself by the whole node, which it shares with others.
    budget_bytes = host["budget_bytes" if host["budget_source"] == "host-memory" else "planned_bytes"]
    device = ["--device", "cuda", "--tensor-parallel-size", str(gpu_count)] if gpu_count else ["--device", "cpu"]
    pinned = [*arguments, "--host-memory", str(budget_bytes), "--threads", str(host["threads"]), *device]

    # These are settings too, and one of them is the API key.
    variables = {name: value for name, value in os.environ.items() if name.startswith(("PLIMSOLL_", "VLLM_"))}
    return EngineJob(pinned, variables, _plan([*pinned, *for_gpus]))


def _plan(arguments: Sequence[str]) -> dict[str, Any]:
    try:
        done = subprocess.run(["engine", "plan", "--json", *arguments], capture_output=True, errors="replace")
    except FileNotFoundError:
        raise PlanError("there is no `engine` on the PATH") from None
    if done.returncode != 0:
        raise PlanError(done.stderr.strip() or f"engine plan ended with status {done.returncode}")
    return json.loads(done.stdout)
