"""Each keyword, both ways: answers that the masks allow are valid, and valid documents' own tokens are allowed."""

import datetime
import decimal
import enum
import ipaddress
import json
import random
import re
import uuid
from typing import Annotated, Literal

import pydantic
import pytest
from grammar_probe import validator
from openai.lib._pydantic import to_strict_json_schema

AWKWARD = 'a "q" \\ / \n\t\x01 é 日本 😀 </b>'


def spellings(value):
    return [
        json.dumps(value),
        json.dumps(value, separators=(",", ":"), ensure_ascii=False),
        json.dumps(value, indent=4, ensure_ascii=False),
        json.dumps(value, indent="\t"),
    ]


def check(probe, schema, values=(), walks=12):
    """`jsonschema` says which of the values are valid."""
    judge = validator(schema)
    documents = [text for value in values for text in dict.fromkeys(spellings(value))]
    reply = probe.ask("json_schema", schema, documents, walks)
    assert not reply.refusal
    assert dict(zip(documents, reply.followed, strict=True)) == {
        text: judge.is_valid(json.loads(text)) for text in documents
    }
    assert reply.answers or not walks
    for answer in reply.answers:
        judge.validate(value := json.loads(answer))
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()  # No lone surrogate, and no infinity.
    return reply.answers


def string(**keywords):
    return {"type": "string", **keywords}


def record(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


INTEGER = {"type": "integer"}
CASES = {
    "anything": ({}, [None, True, -1.5e-7, AWKWARD, [], {}, {"a": [1, {"": None}], AWKWARD: 2}]),
    "types": ({"type": ["integer", "null", "boolean"]}, [1, -20, None, False, 1.5, "1", []]),
    "short string": (string(minLength=2, maxLength=4), ["", "a", "é😀", '\n\\"\x01', "😀" * 4, "😀" * 5, "hello"]),
    "long string": (string(minLength=30, maxLength=300), [(AWKWARD * 20)[:n] for n in (29, 30, 276, 299, 300, 301)]),
    "long words": (string(maxLength=40), [("x" * n + " internationalization") for n in (0, 15, 16, 19, 20)]),
    "huge limit": (string(minLength=1, maxLength=10**6), ["", AWKWARD * 9]),
    "least length": (string(minLength=3), ["ab", "a\nb", AWKWARD]),
    "unanchored": (string(pattern="[a-z]{2}"), ["1ab2", '"ab', "a1b", ""]),
    "half anchored": (string(pattern="^a|b$"), ["ax", "xb", "xa", "bx"]),
    "escapes in a pattern": (string(pattern=r'^"[^a]\\.$'), ['"\n\\é', '"a\\b', '""\\"', '"😀\\😀', '"b\\\n']),
    "lookahead": (string(pattern=r"^(?=.*\d)((?!ab).){3,6}$"), ["a1b", "ab1", "xyz", "1a", "a1ba1b"]),
    "pattern and length": (string(pattern="^[a-z]+(-[a-z]+)*$", maxLength=9), ["ab-cd-efg", "ab-cd-efgh", "ab-"]),
    "class and length": (string(pattern="^[a-z]*$", maxLength=50), ["hello" * 10, "hello" * 10 + "a", "A"]),
    "date": (string(format="date"), ["2024-02-29", "2023-02-29", "1900-02-29", "2000-02-29", "2024-04-31"]),
    "date-time": (string(format="date-time"), ["2024-01-31T23:59:59.25+05:30", "2024-01-31T24:00:00Z", "2024-01-31"]),
    "time": (string(format="time"), ["08:30:06Z", "08:30"]),
    "duration": (string(format="duration"), ["P1Y2M3DT4H5M6.5S", "P2W", "PT1M", "P", "1D"]),
    "email": (string(format="email"), ["a.b+c@d-e.org", "a.org"]),
    "hostname": (string(format="hostname"), ["www.example.com", "-a.com"]),
    "ipv4": (string(format="ipv4"), ["10.0.255.1", "10.0.256.1", "01.1.1.1"]),
    "ipv6": (string(format="ipv6"), ["::1", "fe80::1:2", "1:2:3:4:5:6:7:8", "::ffff:1.2.3.4", "1::2::3", "1:2"]),
    "uri": (string(format="uri"), ["https://u@a.b:80/c%20d?e=f#g", "urn:isbn:1", "/a", "http://a/b c"]),
    "url": (string(format="uri", minLength=1, maxLength=2083), ["https://a.b:80/c%20d?e=f#g", "http://a", "a b"]),
    "uri-reference": (string(format="uri-reference"), ["../a?b", "", "a b"]),
    "uuid": (string(format="uuid"), [str(uuid.UUID(int=7**45)), "abc"]),
    "json-pointer": (string(format="json-pointer"), ["/a~0/b", "", "a", "/~2"]),
    "open range": (
        {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        [0, 1, 0.0, 1.0, 0.5, 0.30000000000000004, 0.9999999999999999, -0.5],
    ),
    "exponents": ({"type": "number", "minimum": 0, "maximum": 1}, [1e-05, 2.5e-09, 1e20, -1e-05]),
    "64 bits": (INTEGER | {"minimum": -(2**63), "exclusiveMaximum": 2**63 - 1}, [-(2**63), 2**63 - 2, 2**63 - 1]),
    "multiples": (INTEGER | {"multipleOf": 7, "maximum": 100}, [-14, 0, 98, 99, 105]),
    "quarters": ({"type": "number", "multipleOf": 0.25}, [1, 1.5, -0.75, 2.0, 0.3, 0.125]),
    "enum": (
        {"enum": [AWKWARD, 1, 2.5, None, [1, "a"], {"k": True}, "\0"]},
        [AWKWARD, 2.5, [1, "a"], {"k": True}, "\0", 2],
    ),
    "filtered enum": ({"enum": ["a", "bb", 1, 9], "minLength": 2, "maximum": 5}, ["a", "bb", 1, 9]),
    "items": ({"type": "array", "items": INTEGER, "minItems": 2, "maxItems": 3}, [[1] * n for n in range(5)]),
    "many items": ({"type": "array", "items": {"const": 1}, "maxItems": 150}, [[1] * n for n in (0, 128, 150, 151)]),
    "tuple": (
        {"type": "array", "prefixItems": [INTEGER, string()], "items": False},
        [[], [1], [1, "a"], [1, "a", 1], ["a"]],
    ),
    "set": (
        {"type": "array", "items": {"enum": [*"abc"]}, "uniqueItems": True, "minItems": 1},
        [[], [*"ca"], [*"aba"]],
    ),
    "optional": (
        record("b", a=INTEGER, b=INTEGER, c=INTEGER),
        [{}, {"b": 1}, {"a": 1, "b": 2, "c": 3}, {"a": 1, "c": 1}],
    ),
    "required, not listed": (record("z", a=INTEGER), [{"a": 1}, {"a": 1, "z": []}]),
    "others": (
        record(ab=INTEGER, é=INTEGER) | {"additionalProperties": string()},
        [{"ab": 1, "a": "x", "abc": "y", "": ""}, {"ab": "x"}, {"é": "x"}, {"é": 1, "è": "x"}, {"x": 1}],
    ),
    "patterns": (
        {"type": "object", "patternProperties": {"^a": INTEGER, "b$": {"minimum": 5}}, "additionalProperties": False},
        [{"ax": 1, "xb": "s", "ab": 5}, {"ab": 4}, {"x": 1}],
    ),
    "names": ({"type": "object", "propertyNames": {"maxLength": 2}, "minProperties": 1}, [{}, {"ab": 1}, {"abc": 1}]),
    "counted": (
        record(**dict.fromkeys("abcd", INTEGER)) | {"minProperties": 2, "maxProperties": 3},
        [dict.fromkeys(keys, 1) for keys in ("", "d", "ad", "bcd", "abcd")],
    ),
    "recursion": (record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}), [{"next": {"next": None}}, {"next": 1}]),
    "beside $ref": ({"$defs": {"a/b": INTEGER}, "$ref": "#/$defs/a~1b", "minimum": 3}, [2, 3, "a"]),
    "allOf": ({"allOf": [record("a", a=INTEGER), record(a={"maximum": 1}, b=string())]}, [{"a": 1, "b": ""}, {"a": 2}]),
    "overlapping oneOf": ({"oneOf": [INTEGER, {"type": "number", "minimum": 2}]}, [1, 2, 2.5, 1.5]),
    "one of two": (
        record(a=INTEGER, b=INTEGER) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
        [{}, {"a": 1}, {"b": 1}, {"a": 1, "b": 1}],
    ),
    "not": (string(**{"not": {"enum": ["a", "ab"]}}), ["", "a", "ab", "abc"]),
    "if": (
        record("k", k={"enum": [1, 2]}, v={})
        | {"if": {"properties": {"k": {"const": 1}}}, "then": record("v", v=string()), "else": record(v=INTEGER)},
        [{"k": 1, "v": "a"}, {"k": 1}, {"k": 2, "v": "a"}, {"k": 2, "v": 1}],
    ),
    "dependencies": (record(a={}, b={}) | {"dependentRequired": {"a": ["b"]}}, [{"a": 1}, {"b": 1}, {"a": 1, "b": 1}]),
    "dead ends": (record(a=False, b=record("c", c=INTEGER | {"minimum": 2, "maximum": 1})), [{}, {"a": 1}]),
    "annotations": (string(title="t", default=1, examples=[], format="password", **{"x-mine": {"not": 1}}), ["a"]),
}


@pytest.mark.parametrize("name", CASES)
def test_masks_agree_with_jsonschema(probe, name):
    check(probe, *CASES[name])


def test_random_bounds(probe):
    draw = random.Random(1)
    for _ in range(40):
        low, high = sorted(round(draw.uniform(-1, 1) * 10 ** draw.randrange(4), draw.randrange(3)) for _ in range(2))
        schema = {"type": "number", draw.choice(["minimum", "exclusiveMinimum"]): low}
        schema[draw.choice(["maximum", "exclusiveMaximum"])] = high + 1
        near = [round(bound + step, 3) for bound in (low, high + 1, 0) for step in (0, 0.001, -0.001, 1, -1, 90, -90)]
        check(probe, schema, [*near, *map(int, near)], walks=4)


def test_a_constant_of_17_digits_keeps_them_all(probe):
    draw = random.Random(1)
    numbers = [draw.uniform(-1000, 1000) for _ in range(40)]
    check(probe, {"enum": numbers}, numbers, walks=20)


class Colour(enum.Enum):
    red = "red"
    blue = "blue"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = pydantic.Field(9, ge=0, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"] = "dog"
    friend: "Dog | None" = None


class Order(pydantic.BaseModel):
    id: uuid.UUID
    price: decimal.Decimal = pydantic.Field(max_digits=6, decimal_places=2)
    any_price: decimal.Decimal
    placed: datetime.datetime
    host: ipaddress.IPv4Address
    link: pydantic.HttpUrl
    note: str | None = pydantic.Field(None, max_length=200)
    colours: set[Colour]
    place: tuple[float, float]
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


@pytest.mark.parametrize("schema", [Order.model_json_schema(), to_strict_json_schema(Order)], ids=["plain", "strict"])
def test_a_pydantic_model(probe, schema):
    order = Order(
        id=uuid.UUID(int=7**45),
        price="1234.50",
        any_price="-0.001",
        placed="2024-02-29T10:00:00Z",
        host="10.0.0.1",
        link="https://example.com/a?b=c",
        note=AWKWARD,
        colours={Colour.blue},
        place=(1e-07, -3.5),
        pet=Dog(friend=Dog()),
    )
    check(probe, schema, [order.model_dump(mode="json")], walks=8)


def test_whitespace_and_digits_are_bounded(probe):
    documents = ["[\n" + " " * 64 + "1]", "[\n" + " " * 65 + "1]", "[\n\n1]", "[  1]", "[1] ", "[" + "1" * 25 + "]"]
    assert probe.ask("json_schema", {}, documents).followed == [True, False, False, False, False, False]


def test_listed_properties_come_once_in_order_and_alone(probe):
    documents = ['{"a":1,"b":1}', '{"b":1,"a":1}', '{"a":1,"a":1}', '{"a":1,"c":1}', '{"a":1,"\\u0061":"x"}']
    schema = record(a=INTEGER, b=INTEGER)
    assert probe.ask("json_schema", schema, documents).followed == [True, False, False, False, False]
    opened = schema | {"additionalProperties": True}
    assert probe.ask("json_schema", opened, documents).followed == [True, False, False, True, False]


def test_a_string_has_no_control_token_control_character_or_lone_surrogate(probe):
    documents = ['"<|im_start|>"', '"a\nb"', '"\\ud83d"', '"\\ude00"', '"\\x41"', '"\\uD83D\\ude00"']
    for schema in (string(), string(maxLength=100), string(pattern="")):
        assert probe.ask("json_schema", schema, documents).followed == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"type": "array", "uniqueItems": True}, '"uniqueItems" at #/properties/a~1b is enforced only'),
        ({"contains": INTEGER}, '"contains" at #/properties/a~1b is not enforced'),
        ({"multipleOf": 0.01}, '"multipleOf" at #/properties/a~1b is enforced only'),
        ({"format": "regex"}, '"format" at #/properties/a~1b is not one of'),
        ({"pattern": r"(a)\1"}, r'"pattern" at #/properties/a~1b is not enforced: \1 is not supported'),
        ({"pattern": "(?<!a)b"}, "lookbehind"),
        ({"minProperties": 2}, '"minProperties" at #/properties/a~1b'),
        ({"not": {"items": INTEGER}}, '"items" at #/properties/a~1b/not is not enforced under "not"'),
        ({"allOf": [{}], "unevaluatedProperties": False}, '"unevaluatedProperties" at #/properties/a~1b'),
        ({"$ref": "other.json"}, '"$ref" at #/properties/a~1b points outside the schema'),
        ({"$ref": "#/nowhere"}, '"$ref" at #/properties/a~1b points to nothing'),
        ({"$ref": "#/properties/a~1b"}, "refers to itself"),
        ({"$dynamicRef": "#a"}, '"$dynamicRef" at #/properties/a~1b is not enforced'),
        ({"type": "str"}, '"type" at #/properties/a~1b must be null, boolean'),
        ({"maxLength": "5"}, '"maxLength" at #/properties/a~1b must be a whole number'),
        ({"enum": []}, "no answer can match it"),
    ],
)
def test_a_refusal_names_the_keyword_and_its_place(probe, schema, message):
    assert message in probe.ask("json_schema", record(["a/b"], **{"a/b": schema})).refusal


@pytest.mark.parametrize(
    ("pattern", "texts"),
    [
        (r"\w+@\w+\.com\n", ["a_1@b.com\n", "a@b.com", " a@b.com\n"]),
        (r"(yes|no)?", ["", "yes", "yesno"]),
        (r"^[^\W\d]{2,3}?[+-]\x41$", ["ab+A", "a1+A", "abcd-A"]),
        (r"(?i)se[l]ect [^a]", ["SeLeCt b", "select A"]),
        (r"(?P<n>[α-ω😀]\s)*\{", ["α 😀\n{", "{", "a {"]),
        (r"(a*)*(b?){3}", ["", "aab", "bbbb"]),
    ],
)
def test_a_regex_matches_the_whole_answer(probe, pattern, texts):
    reply = probe.ask("regex", pattern, texts, walks=20)
    assert reply.followed == [bool(re.fullmatch(pattern, text)) for text in texts]
    assert reply.answers
    assert all(re.fullmatch(pattern, answer) for answer in reply.answers)


def test_a_choice_is_text(probe):
    choices = ["a", "ab", 'x" | "y', "[é]\n", ""]
    reply = probe.ask("choice", choices, [*choices, "y", "abb"], walks=60)
    assert reply.followed == [True] * 5 + [False] * 2
    assert set(reply.answers) == set(choices)


def test_a_grammar(probe):
    grammar = """
        # Left recursion, and a rule on several lines.
        root ::= root [-+] term
               | term
        term ::= [1-9] [0-9]{0,2} | "(" root ")" | never
        never ::= "x" never
    """
    reply = probe.ask("grammar", grammar, ["1+(20-300)", "1000", "(1", "x"], walks=20)
    assert reply.followed == [True, False, False, False]
    assert len(reply.answers) >= 5
    for answer in reply.answers:
        compile(answer, "answer", "eval")
    assert "the rule other is not defined" in probe.ask("grammar", "root ::= other").refusal
    assert "Lark" in probe.ask("grammar", 'start: "a"').refusal


def tagged(content, **more):
    tag = {"type": "tag", "begin": "<|im_start|>f\n", "content": content, "end": "\n<|endoftext|>"}
    return {
        "type": "structural_tag",
        "format": {"type": "triggered_tags", "triggers": ["<|im_start|>"], "tags": [tag]} | more,
    }


def test_tags_may_be_control_tokens(probe):
    tag = tagged({"type": "json_schema", "json_schema": record("a", a=string())})
    call = '<|im_start|>f\n{"a": "%s"}\n<|endoftext|>'
    documents = ["Hi", "Hi " + call % "x" + call % "y", call % "<|endoftext|>", "<|im_start|>g", call[:-14] % "x"]
    assert probe.ask("structural_tag", tag, documents, walks=4).followed == [True, True, False, False, False]


def test_xml_parameters(probe):
    schema = record("a", a=string(), n={"type": "array", "items": INTEGER}, e={"enum": ["x y", None]})
    tag = tagged({"type": "json_schema", "json_schema": schema, "style": "qwen_xml"})

    def call(**parameters):
        elements = [f"<parameter={name}>\n{value}\n</parameter>" for name, value in parameters.items()]
        return "<|im_start|>f\n" + "\n".join(elements) + "\n<|endoftext|>"

    good = [call(a=AWKWARD), call(a="", n="[1, 2]", e="x y"), call(a="1", e="null")]
    bad = [call(n="[]"), call(a="</parameter>"), call(a="", n='["1"]'), call(a="", e='"x y"')]
    assert probe.ask("structural_tag", tag, good + bad, walks=4).followed == [True] * 3 + [False] * 4


def test_a_schema_in_a_tag_is_checked_unless_it_is_not_strict(probe):
    schema = record("a", a={"type": "array", "items": INTEGER, "uniqueItems": True})
    content = {"type": "json_schema", "json_schema": schema, "name": "tools[0]"}
    assert probe.ask("structural_tag", tagged(content)).refusal.startswith('tools[0]: "uniqueItems" at #/properties/a')
    documents = [f"<|im_start|>f\n{text}\n<|endoftext|>" for text in ('{"a":[1,1]}', '{"a":1}')]
    assert probe.ask("structural_tag", tagged(content | {"strict": False}), documents).followed == [True, False]
    broken = content | {"strict": False, "json_schema": {"$ref": "#/nowhere"}}
    assert probe.ask("structural_tag", tagged(broken), documents).followed == [True, True]
