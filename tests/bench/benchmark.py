"""Runs Plimsoll and its peers in turn on the same models, inputs and threads, and prints tables in Markdown."""

import argparse
import functools
import os
import platform
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import ceilings
import chart
import httpx
import inputs
import rows
import tables
from contender import Contender
from ours import Plimsoll
from peers.faster_whisper import BatchedFasterWhisper, FasterWhisper
from peers.llama_cpp import LlamaCpp
from peers.openvino import OpenVino
from peers.whisper_cpp import WhisperCpp
from processes import Failure, last_line, progress
from results import Measurement, Results

PEERS: dict[str, type[Contender]] = {
    rows.WHISPER_CPP: WhisperCpp,
    rows.FASTER_WHISPER: FasterWhisper,
    rows.BATCHED_FASTER_WHISPER: BatchedFasterWhisper,
    rows.OPENVINO: OpenVino,
    rows.LLAMA_CPP: LlamaCpp,
}


def parse_options() -> argparse.Namespace:
    def positive(text: str) -> int:
        if int(text) < 1:
            raise argparse.ArgumentTypeError("must be at least 1")
        return int(text)

    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    add = parser.add_argument
    works = [*rows.GROUPS, *(row.key for row in (*rows.COMPARED, rows.BUDGET))]
    add("--work", nargs="+", choices=["all", *works], metavar="NAME", help=f"all (the default), {', '.join(works)}")
    peers = [name.lower() for name in PEERS]
    add("--peers", nargs="*", choices=peers, default=peers, type=str.lower, help="with no names, only we run")
    add("--threads", type=positive, help="by default, one for each CPU")
    add("--repeats", type=positive, default=1, help="rounds of the whole benchmark; each engine's fastest counts")
    add("--engine", type=Path, default=inputs.ROOT / "build/bin/engine", help="with bench_ceilings beside it")
    add("--json", type=Path, metavar="FILE", help="save the results")
    add("--chart", type=Path, metavar="FILE", help="draw the speed ratios in SVG")
    add("--from", dest="saved", type=Path, metavar="FILE", help="show saved results; --work is measured over them")
    return parser.parse_args()


def processor() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else platform.machine()


def attempt(measure: Callable[[], Measurement]) -> Measurement:
    try:
        return measure()
    # Besides Failure: a download or a connection that broke, and output that is not what its program should print.
    except (Failure, OSError, httpx.HTTPError, ValueError, LookupError) as error:
        return Measurement(error=last_line(str(error)))


def run(options: argparse.Namespace, results: Results) -> None:
    engine, cpus = options.engine.resolve(), sorted(os.sched_getaffinity(0))
    if not inputs.DATA.is_dir():
        sys.exit(f"the public test files are not in {inputs.DATA}; PLIMSOLL_TEST_DATA names their folder")
    if not engine.is_file():
        sys.exit(f"there is no engine at {engine}")
    if results.threads > len(cpus):
        sys.exit(f"{results.threads} threads need as many CPUs, and there are {len(cpus)}")
    # Children inherit this, so that threads which an engine does not count get no more CPUs.
    os.sched_setaffinity(0, cpus[: results.threads])

    started = datetime.now(UTC).isoformat(timespec="seconds")
    try:
        measured_ceilings = results.ceilings = ceilings.measure(engine, results.threads)
    except Failure as error:
        progress(f"without ceilings, there are no limits: {error}")
        measured_ceilings = {}

    def measure(row: rows.Row, contender: Contender) -> Measurement:
        measured = contender.measure(row.work)
        if isinstance(contender, Plimsoll) and measured_ceilings:
            measured.limit_seconds = ceilings.limit_seconds(row.work, measured_ceilings, "int8")
            measured.int16_limit_seconds = ceilings.limit_seconds(row.work, measured_ceilings, "int16")
        return measured

    chosen = rows.ALL if not options.work or "all" in options.work else rows.select(options.work)
    for _ in range(options.repeats):
        contenders = {name: peer(results.threads) for name, peer in PEERS.items() if name.lower() in options.peers}
        contenders[rows.US] = Plimsoll(results.threads, engine)
        contenders[rows.US_WITHOUT_LOOKUP] = Plimsoll(results.threads, engine, looks_up=False)
        for row in chosen:
            for name in [name for name in (rows.US, *row.peers) if name in contenders] * row.tries:
                measured = attempt(functools.partial(measure, row, contenders[name]))
                measured.run = started
                progress(f"{datetime.now():%X} {row.title}: {name}: {tables.cell(row, measured)}")
                results.record(row.key, name, measured)
                if name in PEERS:
                    results.versions[name] = PEERS[name].version
                if options.json:  # Now, so that a run that is interrupted is not lost.
                    results.save(options.json)


def starting_results(options: argparse.Namespace) -> Results:
    if not options.saved:
        return Results(processor(), options.threads or len(os.sched_getaffinity(0)))
    try:
        saved = Results.load(options.saved)
    except (OSError, ValueError, LookupError, TypeError) as error:
        sys.exit(f"{options.saved} holds no results: {error}")
    if options.work and (saved.processor, saved.threads) != (processor(), options.threads or saved.threads):
        sys.exit(f"{options.saved} is of {saved.processor} with --threads {saved.threads}, so this run cannot join it")
    return saved


def main() -> None:
    options = parse_options()
    results = starting_results(options)
    if options.work or not options.saved:
        run(options, results)
    print(tables.render(results))
    if options.json:
        results.save(options.json)
    if options.chart:
        options.chart.write_text(chart.render(results))


if __name__ == "__main__":
    main()
