import itertools

import pytest

from lingsched import ConfigError
from tests.fuzz import PARSERS, attempts


@pytest.mark.parametrize("name", PARSERS)
def test_mangled_input_gives_a_value_or_a_config_error(name):
    results = list(itertools.islice(attempts(name, seed=0), 200))
    assert [(t, e) for t, e in results if e and not isinstance(e, ConfigError)] == []
    assert any(error is None for _, error in results)
