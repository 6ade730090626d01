"""A machine within the machine: it has only loopback, and all its processes end with it."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

LINKS_BY_FLAG = {"user": "user", "net": "net", "mount": "mnt", "pid": "pid_for_children"}


class NotAllowed(Exception):
    pass


class Namespace:
    def __init__(self, env: dict[str, str]) -> None:
        self.env = env

    def __enter__(self) -> Self:
        unshare = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
        # The first process ends with its input, and so with this one. The kernel then kills the others.
        first = ["sh", "-c", "ip link set lo up && echo up && exec cat"]
        pipe = subprocess.PIPE
        env = self.env | {"PATH": self.env["PATH"] + ":/usr/sbin"}
        self._holder = subprocess.Popen([*unshare, *first], stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=env)
        assert self._holder.stdout
        if self._holder.stdout.readline() != "up\n":
            raise NotAllowed(f"a network namespace cannot be made here: {self._holder.communicate()[1].strip()}")
        self._links = Path(f"/proc/{self._holder.pid}/ns")
        assert os.readlink(self._links / "net") != os.readlink("/proc/self/ns/net")
        return self

    def __exit__(self, *_: object) -> None:
        self._holder.communicate()

    def start(self, *command: object, **how: Any) -> subprocess.Popen[str]:
        spaces = [f"--{flag}={self._links / link}" for flag, link in LINKS_BY_FLAG.items()]
        entered = ["nsenter", *spaces, "--preserve-credentials", *map(str, command)]
        how.setdefault("env", self.env)
        return subprocess.Popen(entered, stdin=subprocess.DEVNULL, text=True, **how)

    def output(self, *command: object) -> str:
        return self.start(*command, stdout=subprocess.PIPE).communicate()[0]

    def processes(self) -> dict[int, list[str]]:
        """The arguments of each that is alive, by its id outside."""
        own = os.readlink(self._links / "pid_for_children")
        found = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if os.readlink(folder / "ns/pid") == own and (words := (folder / "cmdline").read_bytes()):
                    found[int(folder.name)] = os.fsdecode(words).rstrip("\0").split("\0")
        return found
