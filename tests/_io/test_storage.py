"""Histories behind a URL, on file systems that live in memory."""

import pytest

from lingsched._io import storage
from tests.dev_metric.support import dev, history_in
from tests.support import python


@pytest.mark.parametrize(("scheme", "package"), [("memory", "fsspec"), ("ram", "tensorflow")])
def test_remote_paths(scheme, package, tmp_path):
    pytest.importorskip(package)
    logdir = f"{scheme}://{tmp_path.name}"
    s = dev(logdir, window=10).Instantiate()
    writer = history_in(logdir)
    assert s(0) == 1
    # Each window without a new best halves the factor. The last record rolls back to step 20.
    for step, factor in [(10, 1), (20, 0.5), (30, 0.25), (20, 0.5)]:
        assert writer.Append(step, 1)
        assert s(0) == factor
    assert storage.store_for(logdir).read(writer.hist_file).count(b"\n") == 4


def test_a_url_goes_to_tensorflow_where_fsspec_is_absent(tf):
    code = """
import sys
sys.modules["fsspec"] = None
from lingsched.dev_metric import MetricHistory
history = MetricHistory(MetricHistory.Params().Set(logdir="ram://run"))
history.Append(1, 2.5)
print(list(history.Read().metrics))
"""
    assert python(code) == "[2.5]\n"


def test_a_url_that_nothing_installed_can_serve_says_what_to_install():
    code = """
import sys
sys.modules.update(fsspec=None, tensorflow=None)
from lingsched.dev_metric import MetricHistory
try:
    MetricHistory(MetricHistory.Params().Set(logdir="memory://run")).Read()
except ImportError as error:
    print(error)
"""
    assert "A memory:// path needs TensorFlow, or fsspec" in python(code)
