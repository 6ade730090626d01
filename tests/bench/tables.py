"""The results as Markdown."""

from collections.abc import Iterator, Sequence

import rows
from results import Measurement, Results
from rows import US, Row
from verdicts import Verdict, judge, succeeded
from work import Chat, Crowd, Text

NOTHING = "-"
ACROSS_RUNS = "†"
TARGET_COLUMNS = ["Work", "Speed ratio", "Against", "Target", "Result", "Share of limit", "Of int16 limit"]


def render(results: Results) -> str:
    parts = [
        machine(results),
        table("Targets", TARGET_COLUMNS, speed(results)),
        measurements("Speech", rows.SPEECH, results),
        measurements("Language and vision", [*rows.TEXT, rows.PHOTO], results),
        table("Peak RSS", ["Work", US, "At most", "Result"], memory(results)),
        table("Ten times the job", ["Work", "Time", "Peak RSS", "The int16 limit grows"], growth(results)),
    ]
    if any(ACROSS_RUNS in part for part in parts):
        parts.append(f"{ACROSS_RUNS} From different runs, between which the machine's speed may have moved.")
    return "\n\n".join(filter(None, parts))


def table(heading: str, columns: Sequence[str], lines: Iterator[list[str]]) -> str:
    """Empty without lines."""
    body = [spell_line(line) for line in lines]
    return "\n".join([f"### {heading}\n", spell_line(columns), "|---" * len(columns) + "|", *body]) if body else ""


def spell_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def mebibytes(count: int) -> str:
    return f"{count / (1 << 20):,.0f} MiB"


def machine(results: Results) -> str:
    lines = [f"- {results.processor}; threads: {results.threads}."]
    if ceilings := results.ceilings:
        ops = ", ".join(
            f"{ceilings[f'{kind}_ops_per_second'] / 1e9:,.0f} in {kind}" for kind in ("f32", "int16", "int8")
        )
        reads = f"{ceilings['read_bytes_per_second'] / 1e9:.0f} GB/s"
        lines.append(f"- Ceilings with {ceilings['instruction_set']}, in GOP/s: {ops}. Reads: {reads}.")
    if results.versions:
        lines.append("- " + "; ".join(f"{peer} {version}" for peer, version in results.versions.items()) + ".")
    return "\n".join(lines)


def speed(results: Results) -> Iterator[list[str]]:
    for row in rows.COMPARED:
        if ours := results.rows.get(row.key, {}).get(US):
            limits = (ours.limit_seconds, ours.int16_limit_seconds)
            shares = [f"{limit / ours.seconds:.0%}" if limit else NOTHING for limit in limits]
            for target in row.targets:
                ratio, peer, outcome = spell_verdict(judge(results.rows[row.key], target))
                title, shown_shares = (row.title, shares) if target is row.targets[0] else ("", ["", ""])
                yield [title, ratio, peer, f"{target.ratio:g}x", outcome, *shown_shares]


def spell_verdict(verdict: Verdict | None) -> tuple[str, str, str]:
    if not verdict:
        return NOTHING, NOTHING, "not measured"
    outcome = "undecided: a peer is missing" if verdict.outcome == "undecided" else verdict.outcome
    return f"{verdict.ratio:.2f}x{'' if verdict.one_run else ACROSS_RUNS}", verdict.peer, outcome


def measurements(heading: str, group: Sequence[Row], results: Results) -> str:
    measured = {row: results.rows[row.key] for row in group if row.key in results.rows}
    named = dict.fromkeys([US, *(peer for row in group for peer in row.peers)])
    engines = [engine for engine in named if any(engine in cells for cells in measured.values())]
    lines = ([row.title, *(cell(row, cells.get(engine)) for engine in engines)] for row, cells in measured.items())
    return table(heading, ["Work", *engines], lines)


def cell(row: Row, one: Measurement | None) -> str:
    if not one:
        return NOTHING
    if one.error:
        return f"failed: {one.error}"
    if isinstance(row.work, Text | Crowd | Chat):
        rate = row.work.tokens / one.seconds
        pace = f"{rate:,.{0 if rate >= 100 else 1}f} tokens/s"
    else:
        pace = f"{one.seconds:.2f} s"
    settings = f" ({one.settings})" if one.settings else ""
    return f"{pace}, {mebibytes(one.peak_bytes)}, {one.accuracy}{settings}"


def memory(results: Results) -> Iterator[list[str]]:
    def line(row: Row, ours: Measurement, most: int, whose: str) -> list[str]:
        met = not ours.error and ours.peak_bytes <= most
        peak = cell(row, ours) if ours.error or row is rows.BUDGET else mebibytes(ours.peak_bytes)
        return [row.title, peak, f"{mebibytes(most)}, {whose}", "met" if met else "missed"]

    for row in rows.COMPARED:
        measured = succeeded(results.rows.get(row.key, {}))
        if US in measured and row.leaner_than and row.leaner_than in measured:
            yield line(row, measured[US], measured[row.leaner_than].peak_bytes, f"as {row.leaner_than}")
        elif row.leaner_than and row.key in results.rows:
            yield [row.title, NOTHING, f"as {row.leaner_than}", "not measured"]
    if budgeted := results.rows.get(rows.BUDGET.key, {}).get(US):
        yield line(rows.BUDGET, budgeted, rows.BUDGET_BYTES, "by `--host-memory`")


def growth(results: Results) -> Iterator[list[str]]:
    for pair in rows.GROWTH:
        once, tenfold = (results.rows.get(row.key, {}).get(US) for row in pair)
        if not once or not tenfold:
            continue
        if error := once.error or tenfold.error:
            yield [pair[0].title, f"failed: {error}", NOTHING, NOTHING]
            continue
        time = f"{once.seconds:.2f} to {tenfold.seconds:.2f} s, {tenfold.seconds / once.seconds:.1f}x"
        peaks = f"{mebibytes(once.peak_bytes)} to {mebibytes(tenfold.peak_bytes)}"
        # Attention makes the work of a prompt grow faster than its length.
        least, most = once.int16_limit_seconds, tenfold.int16_limit_seconds
        limit = f"{most / least:.1f}x" if least and most else NOTHING
        yield [pair[0].title, time, f"{peaks}, {tenfold.peak_bytes / once.peak_bytes:.2f}x", limit]
