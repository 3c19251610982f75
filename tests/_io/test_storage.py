"""Histories behind a URL, on file systems that live in memory."""

from urllib.parse import urlsplit

import pytest

import lingsched
from lingsched._io import storage
from tests.dev_metric.support import dev, history_in, records_of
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
    assert "A memory:// path needs TensorFlow with support for that scheme, or fsspec" in python(
        code
    )


def test_the_host_in_a_url_selects_the_server(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    from fsspec.implementations.dirfs import DirFileSystem

    class ByHost(DirFileSystem):
        """Takes its host from the URL, as sftp and hdfs do. Each host is a local folder."""

        protocol = "byhost"

        def __init__(self, host):
            super().__init__(str(tmp_path / host), fsspec.filesystem("file"))

        @staticmethod
        def _get_kwargs_from_urls(url):
            return {"host": urlsplit(url).hostname}

        @classmethod
        def _strip_protocol(cls, path):
            return urlsplit(path).path.lstrip("/")

    fsspec.register_implementation("byhost", ByHost, clobber=True)
    for host, metric in [("a", 1), ("b", 2)]:
        history_in(f"byhost://{host}/run").Append(10, metric)
    assert records_of(history_in(tmp_path / "a/run")) == [(10, 1)]
    assert records_of(history_in("byhost://b/run")) == [(10, 2)]
    store = storage.store_for("byhost://b/run")
    assert store.glob("byhost://b/run", "eval*") == ["byhost://b/run/eval_dev"]
    assert store.list_files("byhost://b/run") == ["byhost://b/run/eval_dev/log_pplx.history.txt"]


@pytest.mark.parametrize(("scheme", "package"), [("memory", "fsspec"), ("ram", "tensorflow")])
def test_folders_are_listed_with_their_scheme(scheme, package, tmp_path):
    pytest.importorskip(package)
    run = f"{scheme}://{tmp_path.name}"
    store = storage.store_for(run)
    store.write(f"{run}/train/log.txt", b"text")
    assert store.is_folder(run)
    assert not store.is_folder(f"{run}/train/log.txt")
    assert store.glob(f"{run}/train", "*.txt") == [f"{run}/train/log.txt"]
    assert store.glob(f"{run}/missing", "*") == []
    assert store.list_files(run) == [f"{run}/train/log.txt"]


def test_saving_to_a_url_is_refused_and_makes_no_local_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(lingsched.ConfigError, match="is a URL"):
        lingsched.save(dev(), "s3://bucket/plan.yaml")
    assert list(tmp_path.iterdir()) == []
