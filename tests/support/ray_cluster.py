"""Two Ray nodes in a namespace, so that nothing of Ray can reach, or be reached from, anything else."""

import itertools
import json
import re
import secrets
import subprocess
import sys
from pathlib import Path
from typing import Any

from network_namespace import Namespace
from server_process import wait_for

HEAD, WORKER = "127.0.0.2", "127.0.0.3"
NODE_MEMORY_BYTES = 1 << 30
PATIENCE_SECONDS = 400
VARIABLES = {
    "RAY_ADDRESS": f"{HEAD}:6379",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    # Ray takes a process that is slow to start for a dead one.
    "RAY_raylet_start_wait_time_s": str(PATIENCE_SECONDS),
    "RAY_worker_register_timeout_seconds": str(PATIENCE_SECONDS),
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(PATIENCE_SECONDS),
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(PATIENCE_SECONDS),
    "RAY_worker_niceness": "0",  # At 15, its default, they starve on a busy machine.
    "HF_HUB_OFFLINE": "1",
}


class Program:
    """One that runs in the namespace, with all its output in a file."""

    def __init__(self, namespace: Namespace, log: Path, *command: object, **variables: str) -> None:
        self._log = log
        with log.open("w") as file:
            env = namespace.env | variables
            self.process = namespace.start(*command, stdout=file, stderr=subprocess.STDOUT, env=env)

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def comes_to_say(self, text: str) -> bool:
        """False if it ends first."""
        wait_for(lambda: text in self.log() or self.process.poll() is not None, text, PATIENCE_SECONDS)
        return text in self.log()

    def wait(self) -> int:
        return self.process.wait(PATIENCE_SECONDS)

    def pid(self) -> int:
        """The program's own, and not that of nsenter."""
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())


class Cluster:
    """Each node has one CPU, and so room for one engine of one thread."""

    def __init__(self, namespace: Namespace, ray_folder: Path, logs: Path) -> None:
        self.namespace, self._logs = namespace, logs
        self._programs, self._ports = itertools.count(1), itertools.count(7000)
        self._start_node(HEAD, "--head", "--include-dashboard=false", f"--temp-dir={ray_folder}")
        self._start_node(WORKER, f"--address={HEAD}:6379")

    def _start_node(self, address: str, *flags: str) -> None:
        sizes = ["--num-cpus=1", "--num-gpus=0", f"--memory={NODE_MEMORY_BYTES}", f"--object-store-memory={100 << 20}"]
        start = ["-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats"]
        # Without ports of their own, Ray gives its agents 15 s to find some, which a busy machine misses.
        agents = ["dashboard-agent-listen", "dashboard-agent-grpc", "runtime-env-agent", "metrics-export"]
        for _ in range(4):  # The node as a whole has 30 s.
            ports = [f"--{agent}-port={next(self._ports)}" for agent in agents]
            node = self.python(*start, f"--node-ip-address={address}", *ports, *sizes, *flags, TEST_NODE=address)
            if node.comes_to_say("Ray runtime started"):
                return
        raise AssertionError(node.log())

    def python(self, *arguments: object, **variables: str) -> Program:
        log = self._logs / f"{next(self._programs)}.log"
        return Program(self.namespace, log, sys.executable, "-u", *arguments, **variables)

    def free_resources(self) -> Any:
        code = "import json, ray; ray.init('auto'); print('free:', json.dumps(ray.available_resources()))"
        asking = self.python("-c", code)
        assert asking.wait() == 0, asking.log()
        return json.loads(re.findall(r"free: (.*)", asking.log())[0])

    def engines(self) -> list[int]:
        processes = self.namespace.processes().items()
        return [pid for pid, words in processes if words[0] == "engine" and words[1] != "plan"]

    def engine_urls(self) -> list[str]:
        listening = self.namespace.output("ss", "--listening", "--tcp", "--numeric", "--processes")
        return [f"http://{line.split()[3]}" for line in listening.splitlines() if '"engine"' in line]


def node_of(pid: int) -> str:
    return re.findall(r"TEST_NODE=([\d.]+)", Path(f"/proc/{pid}/environ").read_text(errors="replace"))[0]


def parent_of(pid: int) -> int:
    return int(re.findall(r"PPid:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0])
