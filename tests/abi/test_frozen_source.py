"""Today's C++ headers only add to the frozen ones, so that what was written or built against those still works."""

import re
from pathlib import Path

import pytest
from cmake_projects import cache_of, output_of

FROZEN = Path(__file__).parent / "v1"
HEADERS = sorted(str(path.relative_to(FROZEN)) for path in FROZEN.rglob("*.hpp"))


def public_code(header):
    code = re.sub(r" *//.*", "", header.read_text().replace("}  // namespace detail", "} detail"))
    return re.sub(r"namespace detail \{.*?\} detail", "", code, flags=re.DOTALL)


def names_in(code):
    return set(re.findall(r"^(?:inline [^(=\n]*?|struct |class |enum class |using )(\w+)(?:\(| [={:])", code, re.M))


def fields_in(code):
    """Each struct's, with their types and defaults, in order."""
    structs = re.findall(r"^struct (\w+)[^;\n]*\{$(.*?)^\};", code, re.M | re.DOTALL)
    field = r"^  (?!Reserved)(\w[^(\n]*;)$"
    return {name: re.findall(field, body, re.M) for name, body in structs}


def enumerators_in(code):
    return {name: re.findall(r"\w+", body) for name, body in re.findall(r"enum class (\w+)[^{]*\{(.*?)\}", code, re.S)}


def test_the_reading_of_headers_finds_what_is_there():
    request, layers = (public_code(FROZEN / "plimsoll" / name) for name in ("request.hpp", "sdk/layers.hpp"))
    assert names_in(layers) == {"AttentionShape", "attention", "Activation", "MlpShape", "gated_mlp"}
    assert fields_in(request)["Error"] == ["Code code = Code::failed;", "std::string message;"]
    assert enumerators_in(request)["Finish"] == ["not_yet", "stop", "length"]


@pytest.mark.parametrize("header", HEADERS)
def test_names_stay_and_lists_grow_only_at_their_end(installed, header):
    frozen, today = public_code(FROZEN / header), public_code(installed / "include" / header)
    assert names_in(frozen) <= names_in(today)
    for read in (fields_in, enumerators_in):
        for name, members in read(frozen).items():
            assert read(today)[name][: len(members)] == members


def test_the_librarys_methods_keep_their_signatures(installed):
    frozen, today = (public_code(root / "plimsoll" / "engine.hpp") for root in (FROZEN, installed / "include"))
    assert set(frozen.splitlines()) <= set(today.splitlines())


def test_the_frozen_plugins_compile_against_todays_headers(installed):
    output_of("c++", "-std=c++20", "-fsyntax-only", f"-I{installed}/include", *FROZEN.glob("*.cpp"))


def test_a_program_built_against_the_frozen_headers_runs(build, installed, small_text_model, tmp_path):
    source = Path(__file__).parents[1] / "packages" / "consumer" / "library_probe.cpp"
    sanitizers = [f"-fsanitize={kinds}"] if (kinds := cache_of(build)["PLIMSOLL_SANITIZE"]) else []
    link = [f"-L{installed}/lib", f"-Wl,-rpath,{installed}/lib", "-lplimsoll", *sanitizers]
    answers = []
    for headers in (FROZEN, installed / "include"):
        output_of("c++", "-std=c++20", f"-I{headers}", source, "-o", tmp_path / "probe", *link)
        answers.append(output_of(tmp_path / "probe", small_text_model))
    assert answers[0] == answers[1] and len(answers[0].splitlines()[0].split()) == 8
