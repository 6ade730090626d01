"""The rows of the benchmark: the work, who runs it, and our targets."""

from dataclasses import dataclass, replace

from work import Chat, Crowd, Photo, Speech, Text, Work

US = "Plimsoll"
US_WITHOUT_LOOKUP = "Plimsoll without lookup"
WHISPER_CPP = "whisper.cpp"
FASTER_WHISPER = "faster-whisper"
BATCHED_FASTER_WHISPER = "faster-whisper-batched"
OPENVINO = "OpenVINO"
LLAMA_CPP = "llama.cpp"
SPEECH_PEERS = (WHISPER_CPP, FASTER_WHISPER, BATCHED_FASTER_WHISPER, OPENVINO)

WHISPER_BASE = "openai/whisper-base"
WHISPER_SMALL = "openai/whisper-small"
SMOLLM = "HuggingFaceTB/SmolLM2-360M-Instruct"
LARGER_SMOLLM = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
GRANITE_MOE = "ibm-granite/granite-3.1-1b-a400m-instruct"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
SHORT_CONTEXT = 16


@dataclass(frozen=True)
class Target:
    """At least `ratio` times the speed of the fastest of `peers`."""

    ratio: float
    peers: tuple[str, ...] = (LLAMA_CPP,)


@dataclass(frozen=True)
class Row:
    key: str
    title: str
    work: Work
    targets: tuple[Target, ...] = ()  # The chart shows the first.
    also: tuple[str, ...] = ()  # Peers that no target names.
    leaner_than: str | None = None  # The peer whose peak ours must not pass.
    tries: int = 1  # In each round. One run of a second or so says too little.

    @property
    def peers(self) -> tuple[str, ...]:
        return (*(peer for target in self.targets for peer in target.peers), *self.also)


TWICE = (Target(2, SPEECH_PEERS),)
PROMPT = (Target(2.5), Target(1, (OPENVINO,)))

# jfk comes first, so that its tries also bring the peers' libraries into the page cache.
SPEECH = (
    Row("jfk", "whisper-base, jfk.flac", Speech(WHISPER_BASE, "jfk"), (Target(2.5, SPEECH_PEERS),), tries=3),
    Row("base-long", "whisper-base, 170 s", Speech(WHISPER_BASE, "long"), TWICE, leaner_than=WHISPER_CPP),
    Row("small-long", "whisper-small, 170 s", Speech(WHISPER_SMALL, "long"), TWICE, leaner_than=WHISPER_CPP),
    Row("clips", "whisper-base, 80 clips", Speech(WHISPER_BASE, "clips"), TWICE),
)
EXPERTS = (
    Row("prompt-moe", "Granite-1B-A400M, prefill of 512", Text(GRANITE_MOE, "int8", "prompt", 512), (Target(2.5),)),
    Row(
        "generate-moe", "Granite-1B-A400M, decode", Text(GRANITE_MOE, "int8", "generate", SHORT_CONTEXT), (Target(1.3),)
    ),
)
LOOKUP = (
    Row(
        "free-text",
        "SmolLM2-360M, free text",
        Chat(SMOLLM, "free text"),
        (Target(0.98, (US_WITHOUT_LOOKUP,)),),
        tries=3,
    ),
    Row(
        "rewrite",
        "SmolLM2-360M, rewriting a text",
        Chat(SMOLLM, "rewrite"),
        (Target(2, (US_WITHOUT_LOOKUP,)), Target(1)),
    ),
)
TEXT = (
    Row("prompt", "SmolLM2-360M, prefill of 512", Text(SMOLLM, "int8", "prompt", 512), PROMPT),
    Row(
        "generate",
        "SmolLM2-360M, decode",
        Text(SMOLLM, "int8", "generate", SHORT_CONTEXT),
        (Target(1.6),),
        also=(OPENVINO,),
    ),
    Row(
        "long-prompt",
        "SmolLM2-360M, prefill of 4,096",
        Text(SMOLLM, "int8", "prompt", 4096),
        PROMPT,
        leaner_than=LLAMA_CPP,
    ),
    Row(
        "long-generate",
        "SmolLM2-360M, decode after 4,096",
        Text(SMOLLM, "int8", "generate", 4096),
        (Target(3),),
        also=(OPENVINO,),
        leaner_than=LLAMA_CPP,
    ),
    Row("clients", "SmolLM2-360M, 16 clients", Crowd(SMOLLM, 16), PROMPT),
    Row("prompt-16", "SmolLM2-360M at 16 bits, prefill of 512", Text(SMOLLM, "16 bits", "prompt", 512), (Target(1.4),)),
    Row(
        "generate-16",
        "SmolLM2-360M at 16 bits, decode",
        Text(SMOLLM, "16 bits", "generate", SHORT_CONTEXT),
        (Target(1.25),),
    ),
    Row(
        "prompt-4", "SmolLM2-1.7B at 4 bits, prefill of 512", Text(LARGER_SMOLLM, "int4", "prompt", 512), (Target(2.5),)
    ),
    Row(
        "generate-4",
        "SmolLM2-1.7B at 4 bits, decode",
        Text(LARGER_SMOLLM, "int4", "generate", SHORT_CONTEXT),
        (Target(1.5),),
    ),
    *EXPERTS,
    *LOOKUP,
)
PHOTO = Row("photo", "SmolVLM-256M, one photo", Photo(SMOLVLM), (Target(2.3),), leaner_than=LLAMA_CPP)
BUDGET_BYTES = 160 << 20
BUDGET = Row(
    "budget", "whisper-base, 1,700 s, in a budget", Speech(WHISPER_BASE, "long", copies=10, budget_bytes=BUDGET_BYTES)
)


def tenfold(key: str, title: str, once: Work, ten_times: Work) -> tuple[Row, Row]:
    return Row(f"{key}-1x", title, once), Row(f"{key}-10x", f"{title}, ten times", ten_times)


_AUDIO, _PROMPT = Speech(WHISPER_BASE, "long"), Text(SMOLLM, "int8", "prompt", 400)
GROWTH = (
    tenfold("audio", "whisper-base, 170 s", _AUDIO, replace(_AUDIO, copies=10)),
    tenfold("prompt", "SmolLM2-360M, prefill of 400", _PROMPT, replace(_PROMPT, prompt_tokens=4000)),
    tenfold("clients", "SmolLM2-360M, 4 clients", Crowd(SMOLLM, 4), Crowd(SMOLLM, 40)),
)

COMPARED = (*SPEECH, *TEXT, PHOTO)
GROUPS = {
    "speech": SPEECH,
    "text": TEXT,
    "experts": EXPERTS,
    "lookup": LOOKUP,
    "growth": tuple(row for pair in GROWTH for row in pair),
}
ALL = (*COMPARED, BUDGET, *GROUPS["growth"])


def select(names: list[str]) -> list[Row]:
    """By the keys of rows and the names of groups."""
    return [row for row in ALL if any(name == row.key or row in GROUPS.get(name, ()) for name in names)]
