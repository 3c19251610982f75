"""YAML as plain data, with a source line for each value."""

import math

import pytest
from ruamel.yaml import YAML

from lingsched import ConfigError
from lingsched.plan.file_format import yaml_parser
from lingsched.plan.file_format.unresolved import Unreadable


def parse(text):
    return yaml_parser.parse(text, "f")


@pytest.mark.parametrize(
    "text",
    [
        "[1, -2_000, 3e-4, .5, true, False, null, ~, '1', a b, inf, -.inf]",
        "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {w: 3, <<: [*a, *b], x: 3}",
        "a: &a {x: 1}\nb: &b {<<: *a, y: 2}\nc: &c {<<: *b, x: 3}\nd: [*c, *c]",
        "'<<': {x: 1}",
        "a: &key name\n*key : 1",
    ],
)
def test_data_matches_ruamels_own_loader(text):
    assert parse(text).data == YAML(typ="safe", pure=True).load(text)


def test_merged_keys_come_first_and_an_overridden_key_keeps_its_position():
    data = parse("base: &base {a: 1, b: 1}\nown: {c: 2, <<: *base, a: 2}").data
    assert list(data["own"].items()) == [("a", 2), ("b", 1), ("c", 2)]


def test_an_aliased_or_merged_value_has_the_line_where_it_is_written():
    sources = parse("base: &base\n  a: 1\n  b: 1\ncopy: *base\nown:\n  <<: *base\n  b: 2").sources
    assert [sources[path] for path in ("copy", "copy.a", "own.a", "own.b")] == [
        "f:4",
        "f:2",
        "f:2",
        "f:7",
    ]


def test_tags_and_duplicate_keys_are_deferred_errors():
    document = parse("a: !!str 1\nb: 1\nb: 2\nc: .inf\nc: .inf\nd: {<<: {x: 1}, <<: {x: 2}}")
    assert isinstance(document.data["a"], Unreadable)
    assert isinstance(document.data["b"], Unreadable)
    assert document.data["c"] == math.inf
    assert document.data["d"] == {"x": 2}
    assert [error.path for error in document.deferred_errors] == ["a", "b", "c", "d.<<"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {<<: 1}", "can merge only mappings"),
        ("a: {<<: !include base.yaml}", "can merge only mappings"),
        ("a: {<<: *nowhere}", "refers to .nowhere, which is undefined"),
        ("? [a]\n: 1", "has a key that is not a string"),
        ("a: 1\n---\nb: 2", "several YAML documents"),
    ],
)
def test_unsupported_yaml_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        parse(text)


def test_the_nesting_limit_is_exact_and_includes_aliases():
    assert parse("[" * 64 + "1" + "]" * 64).data
    half = "[" * 32 + "{}" + "]" * 32
    for text in ("[" * 65 + "1" + "]" * 65, f"a: &a {half.format(1)}\nb: {half.format('*a')}"):
        with pytest.raises(ConfigError, match="64 levels of nesting"):
            parse(text)


def test_a_long_key_counts_once_for_each_value_under_it():
    with pytest.raises(ConfigError, match="67,108,864 characters"):
        parse(f"? {'k' * 2**17}\n: [{'1,' * 1000}]")


def test_a_long_chain_of_merges_counts_towards_the_limit():
    chain = "".join(f"- &m{n + 1} {{<<: *m{n}}}\n" for n in range(1000))
    with pytest.raises(ConfigError, match="200,000 values"):
        parse("- &m0 {a: 1}\n" + chain)
