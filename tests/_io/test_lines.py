"""Appending lines and reading them whole, seen through a history."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from tests.dev_metric.support import empty_history, history_in, records_of
from tests.support import python


@pytest.fixture
def history(tmp_path):
    return empty_history(tmp_path)


@pytest.mark.parametrize("cut", ["30", "30 1"])
def test_a_line_cut_off_by_a_crash_never_counts(history, cut):
    Path(history.hist_file).write_text(f"20 13\n{cut}")
    assert records_of(history) == [(20, 13)]
    with pytest.warns(UserWarning, match="unfinished"):
        history.Append(40, 12)
    assert records_of(history) == [(20, 13), (40, 12)]
    new_reader = history_in(history.params.logdir)
    assert records_of(new_reader) == [(20, 13), (40, 12)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("store", ["local", "remote"])
def test_an_append_keeps_every_byte_wherever_the_file_was_cut(tmp_path, encoding, store):
    fsspec = pytest.importorskip("fsspec")
    first = "10 2.5\n".encode(encoding)
    last = "20 1.25\n".encode(encoding)
    for size in range(1, len(last)):
        history = history_in(f"{'memory:/' if store == 'remote' else ''}{tmp_path}/{size}")
        with fsspec.open(history.hist_file, "wb") as file:
            file.write(first + last[:size])
        with pytest.warns(UserWarning, match="unfinished") as caught:
            history.Append(30, 2)
            assert records_of(history) == [(10, 2.5), (30, 2)]
        assert len(caught) == 1
        with fsspec.open(history.hist_file, "rb") as file:
            assert file.read().startswith(first + last[:size])


def test_a_line_counts_once_its_writer_finishes_it(history):
    with open(history.hist_file, "w", buffering=1) as file:
        print("30 1", end="", file=file, flush=True)
        assert records_of(history) == []
        print("2.5", file=file)
    assert records_of(history) == [(30, 12.5)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.filterwarnings("error")
def test_a_file_that_grows_byte_by_byte_keeps_its_encoding(history, encoding, bom):
    text = f"{bom}1 2.5\r\n2 1.5\r\n"
    with open(history.hist_file, "wb", buffering=0) as file:
        for byte in text.encode(encoding):
            file.write(bytes([byte]))
            history.Read()
    history.Append(3, 0.5)
    assert records_of(history) == [(1, 2.5), (2, 1.5), (3, 0.5)]
    assert Path(history.hist_file).read_bytes() == f"{text}3 0.500000\n".encode(encoding)


def in_a_clean_process(function, *args):
    """Forking is cheap, but not safe in a process that has loaded the frameworks."""
    code = f"import sys; from {__name__} import {function.__name__} as f; f(*sys.argv[1:])"
    return python(code, *args)


def kill_writers(logdir):
    """Kills 200 writers at random moments. Each reports a step once its `Append` has returned."""
    history = history_in(logdir)
    rng = random.Random(0)
    acknowledged = set()
    for first in range(0, 200 * 10**6, 10**6):
        receive, send = os.pipe()
        child = os.fork()
        if child == 0:
            for step in range(first, first + 10**4):
                history.Append(step, step / 7)
                os.write(send, f"{step}\n".encode())
            os._exit(0)
        os.close(send)
        with os.fdopen(receive) as pipe:
            acknowledged.add(int(pipe.readline()))
            time.sleep(rng.uniform(0, 0.005))
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            acknowledged.update(map(int, pipe))
        found = dict(records_of(history))
        assert acknowledged <= found.keys()
        assert all(metric == step / 7 for step, metric in found.items())
    print(len(acknowledged))


@pytest.mark.slow
def test_a_writer_killed_200_times_loses_nothing_that_it_acknowledged(tmp_path):
    assert int(in_a_clean_process(kill_writers, tmp_path)) >= 200


def write_side_by_side(logdir):
    """A child process appends the even steps, while its parent appends the odd ones."""
    child = os.fork()
    is_child = child == 0
    first = 0 if is_child else 1
    for step in range(first, 600, 2):
        history_in(logdir).Append(step, step / 7)
    if is_child:
        os._exit(0)
    os.waitpid(child, 0)


def test_two_writers_never_mix_their_lines(history):
    in_a_clean_process(write_side_by_side, history.params.logdir)
    lines = [line.split() for line in Path(history.hist_file).read_text().splitlines()]
    written = sorted((int(step), float(metric)) for step, metric in lines)
    assert written == [(step, step / 7) for step in range(600)]
