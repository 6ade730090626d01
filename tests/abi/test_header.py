"""Today's abi.h only adds to the frozen one."""

import re
import subprocess
from pathlib import Path

FROZEN = Path(__file__).parent / "v1" / "plimsoll" / "sdk" / "abi.h"
TODAY = Path(__file__).parents[2] / "core" / "sdk" / "abi.h"
SIZE = "size_t size"


def code_of(header):
    return re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)


def structs_of(header):
    bodies = re.findall(r"typedef struct (\w+) \{(.*?)\}", code_of(header), flags=re.DOTALL)
    return {name: [" ".join(member.split()) for member in body.split(";")[:-1]] for name, body in bodies}


def constants_of(header):
    return dict(re.findall(r"(PLIMSOLL_\w+) (?:= )?(\d+|\".*\")", code_of(header)))


def test_a_struct_grows_only_at_its_end_and_only_if_it_has_a_size():
    frozen, today = structs_of(FROZEN), structs_of(TODAY)
    assert len(frozen) == code_of(FROZEN).count("typedef struct")
    for name, members in frozen.items():
        assert (today[name][: len(members)] if members[0] == SIZE else today[name]) == members


def test_constants_keep_their_values_and_any_addition_is_a_revision():
    frozen, today = constants_of(FROZEN), constants_of(TODAY)
    assert frozen["PLIMSOLL_FINISH"] == "4"
    is_revised = frozen.pop("PLIMSOLL_ABI_REVISION") != today.pop("PLIMSOLL_ABI_REVISION")
    assert frozen.items() <= today.items()
    assert is_revised or code_of(FROZEN).split() == code_of(TODAY).split()


def test_no_struct_with_a_size_ends_in_padding():
    """A member that was added there would leave the size as it was."""
    lines = [f'#include "{TODAY}"']
    for name, members in structs_of(TODAY).items():
        if members[0] == SIZE:
            last = re.search(r"(?<=\(\*)\w+|\w+$", members[-1])[0]
            end = f"offsetof({name}, {last}) + sizeof((({name}*)0)->{last})"
            lines.append(f'_Static_assert({end} == sizeof({name}), "{name}");')
    assert len(lines) > 10
    subprocess.run(["cc", "-fsyntax-only", "-xc", "-"], input="\n".join(lines), text=True, check=True)
