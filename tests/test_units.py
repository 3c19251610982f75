"""Parsing and formatting amounts. schedule/test_amounts.py covers amounts in schedules' fields."""

from fractions import Fraction

import pytest

from lingsched import ConfigError, Run, units
from lingsched.units import Amount


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("5 epcohs", "Did you mean epochs"),
        ("-5 epochs", "an amount such as"),
        ("1,5 epochs", "no comma"),
        ("1.2.3k", "an amount such as"),
        ("1e999999999 tokens", "an amount such as"),
        ("tokens", "an amount such as"),
    ],
)
def test_an_invalid_amount_is_rejected(text, words):
    with pytest.raises(ConfigError, match=f"length must be .*{words}"):
        Run(length=text)


@pytest.mark.parametrize(
    ("size", "unit", "text"),
    [
        (1, "epochs", "1 epoch"),
        (Fraction(1, 2), "epochs", "0.5 epochs"),
        (999_999, "steps", "999,999 steps"),
        (1_000_000, "examples", "1M examples"),
        (-2_500_000_000, "tokens", "-2.5B tokens"),
        (10**15, "tokens", "1,000T tokens"),
        (Fraction(100, 3), "%", "33.3333%"),
    ],
)
def test_an_amount_prints_as_a_person_would_write_it(size, unit, text):
    assert str(Amount(Fraction(size), unit)) == text


@pytest.mark.parametrize(
    ("number", "text"), [(0, "0"), (999, "999"), (1000, "1k"), (-1_234_567, "-1.235M")]
)
def test_a_short_number_has_four_digits_and_a_suffix(number, text):
    assert units.short(number) == text
