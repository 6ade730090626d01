"""Serves five small models in the smallest budget that is accepted, under a crowd of clients and then under overload.

With --on-demand it serves five published models in half of the memory that they need together, under a random mix.

Exits with 1 if a promise is broken.
"""

import argparse
import asyncio
import json
import os
import random
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import deployments
import swaps
from answers import answer_in
from async_http import ask
from catalogue import Entry, make_catalogue, make_deployment
from crowd import BUSY, CLIENTS, FAILED, RIGHT, Crowd, judge
from goodput import OVERLOAD, Goodput
from server_process import Server

MIB = 1 << 20
GENEROUS_BYTES = 1024 * MIB
MIN_GOODPUT = 0.8
CROWD_SHARE = 0.65  # Of the time.


async def learn_answers(port: int, catalogue: list[Entry]) -> None:
    for entry in catalogue:
        try:
            reply = await ask(port, entry.request)
            entry.answer = answer_in(reply) if entry.status == 200 else None
            assert not judge(entry, reply), "a server with nothing to do is busy"
        except Exception as error:
            error.add_note(f"in the request for: {entry.kind}")
            raise


def holdings(server: Server, spool: Path) -> dict[str, int]:
    """What requests take, and must give back."""
    live = server.memory()["live"]
    held = {f"{one.get('model', '')} {one['name']}".strip(): one["reserved_bytes"] for one in live["ledgers"]}
    files = [os.path.realpath(link) for link in Path(f"/proc/{server.process.pid}/fd").iterdir()]
    spooled = sum(file.startswith(str(spool)) for file in files) + len(list(spool.iterdir()))
    return held | {"pinned media": live["media_cache"]["pinned_bytes"], "spooled files": spooled}


def report_crowd(crowd: Crowd) -> list[str]:
    print(f"\n{CLIENTS} clients{'':21}{RIGHT:>8}{BUSY:>8}{FAILED:>8}")
    for kind, outcomes in crowd.outcomes.items():
        print(f"{kind:32}{outcomes[RIGHT]:8}{outcomes[BUSY]:8}{outcomes[FAILED]:8}")
    totals = [sum(outcomes[name] for outcomes in crowd.outcomes.values()) for name in (RIGHT, BUSY, FAILED)]
    print(f"{'all':32}{''.join(f'{total:8}' for total in totals)}\n", flush=True)
    failures = [f"{count} x {failure}" for failure, count in crowd.failures.most_common(20)]
    return failures + [f"{kind}: never answered" for kind in crowd.unanswered()]


def report_goodput(goodput: Goodput, is_enforced: bool) -> list[str]:
    failures = [f"{count} x {failure}" for failure, count in goodput.failures.most_common(20)]
    if not any(goodput.peak_rates):
        return failures
    peak, offered, completed = map(fmean, (goodput.peak_rates, goodput.offered_rates, goodput.overloaded_rates))
    print(
        f"Goodput: {completed / peak:.0%} of the peak. Requests a second, over {len(goodput.peak_rates)} rounds: "
        f"{peak:.1f} at the peak; {completed:.1f} of {offered:.1f} offered ({offered / peak:.1f} times the peak)."
    )
    if is_enforced and completed < MIN_GOODPUT * peak:
        failures.append(f"goodput is under {MIN_GOODPUT:.0%}")
    if is_enforced and offered < 0.9 * OVERLOAD * peak:
        failures.append(f"the client could not offer {OVERLOAD} times the peak")
    return failures


def soak(options: Any, folder: Path) -> list[str]:
    """What went wrong."""
    config, catalogue = make_deployment(folder), make_catalogue(folder)
    with Server(options.build, "--config", config, "--host-memory", GENEROUS_BYTES) as server:
        asyncio.run(learn_answers(server.port, catalogue))

    budget_bytes = deployments.smallest_budget(options.build, config)
    with Server(options.build, "--config", config, "--host-memory", budget_bytes) as server:
        at_start, ready_bytes = holdings(server, folder / "spool"), server.peak_bytes()
        crowd = Crowd(server.port, catalogue)
        asyncio.run(crowd.run(CROWD_SHARE * options.seconds, options.seed))
        failures = report_crowd(crowd)
        goodput = Goodput(server.port, random.Random(options.seed))
        asyncio.run(goodput.run((1 - CROWD_SHARE) * options.seconds))
        failures += report_goodput(goodput, "goodput" not in options.only_report)

        server.wait_until_idle()
        at_end = holdings(server, folder / "spool")
        print(f"Held at the end: {json.dumps(at_end)}")
        if at_end != at_start:
            failures.append(f"what is held at the end is not what was at the start: {json.dumps(at_start)}")
        peak_bytes, idle_bytes = server.peak_bytes(), server.memory()["live"]["resident_bytes"]
        print(
            f"VmHWM: {peak_bytes / MIB:.1f} MiB, in a budget of {budget_bytes / MIB:.1f} MiB. "
            f"Resident: {ready_bytes / MIB:.1f} MiB when ready, {idle_bytes / MIB:.1f} MiB at the end."
        )
        if peak_bytes > budget_bytes and "memory" not in options.only_report:
            failures.append("VmHWM is over the budget")
    return failures


def soak_on_demand(options: Any, folder: Path) -> list[str]:
    """What went wrong."""
    models, catalogue = swaps.download_models(), swaps.make_catalogue(folder)
    for name, entry in models.items():
        with Server(options.build, "--config", swaps.write_deployment(folder, {name: entry})) as server:
            asyncio.run(learn_answers(server.port, [entry for entry in catalogue if entry.kind == name]))

    together_bytes = deployments.smallest_budget(options.build, swaps.write_deployment(folder, models))
    config = swaps.write_deployment(folder, models, on_demand=True, host_memory=together_bytes // 2)
    with Server(options.build, "--config", config) as server:
        at_start = holdings(server, folder / "spool")
        mix = swaps.Mix(server.port, catalogue)
        asyncio.run(mix.run(options.seconds, options.rate, options.seed))
        server.wait_until_idle()
        memory, peak_bytes = server.memory(), server.peak_bytes()
        failures = mix.report(memory["live"]["models"])
        if holdings(server, folder / "spool") != at_start:
            failures.append("what is held at the end is not what was at the start")
    planned_bytes = memory["host"]["planned_bytes"]
    print(
        f"VmHWM: {peak_bytes / MIB:.1f} MiB, in a plan of {planned_bytes / MIB:.1f} MiB. "
        f"The budget is half of the {together_bytes / MIB:.1f} MiB that the models need to be loaded together."
    )
    if peak_bytes > planned_bytes and "memory" not in options.only_report:
        failures.append("VmHWM is over the plan")
    return failures


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of load (default: 60)")
    parser.add_argument("--seed", type=int, default=0, help="of the clients' choices (default: 0)")
    parser.add_argument("--on-demand", action="store_true", help="swap five published models, which it downloads")
    parser.add_argument("--rate", type=float, default=0.4, help="requests a second, with --on-demand (default: 0.4)")
    parser.add_argument("--build", type=Path, default=Path(__file__).resolve().parents[2] / "build")
    parser.add_argument(
        "--only-report",
        action="append",
        default=[],
        choices=["goodput", "memory"],
        help="print that figure without judging it: for a busy machine, or a build with a sanitizer",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        failures = (soak_on_demand if options.on_demand else soak)(options, Path(folder))
    print("\n".join(f"FAILED: {failure}" for failure in failures) or "Every promise was kept.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
