"""Reading a whole text, and replacing a whole file."""

import gzip
import os
import stat
import sys
import threading

import pytest

from lingsched import ConfigError, limits
from lingsched._io import files

TEXT = "name: café\nvalue: 1\n"
MIB = 2**20
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX files")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_reads_alike_however_it_was_saved(write, encoding, bom, line_end):
    saved = bom + TEXT.replace("\n", line_end)
    assert files.read_text(write(saved.encode(encoding)), MIB) == TEXT


def test_a_lone_carriage_return_in_a_value_is_kept(write):
    text = "name : 'a\rb'\nvalue : 1\n"
    assert files.read_text(write(text), MIB) == text


@pytest.mark.parametrize("name", ["plan.yaml", "plan.yaml.gz", "plan.xz"])
@pytest.mark.parametrize("content", [TEXT, gzip.compress(TEXT.encode())], ids=["plain", "zipped"])
def test_gzip_is_known_by_its_content_and_not_its_name(write, name, content):
    assert files.read_text(write(content, name), MIB) == TEXT


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_bytes_that_are_not_text_are_refused_by_their_line(write, bom):
    with pytest.raises(ConfigError, match=r"plan\.yaml:3: is neither .* Save it as UTF-8"):
        files.read_text(write(bom + b"a\nb\n\xe9\n"), MIB)


@pytest.mark.parametrize("damage", ["cut off", "overwritten"])
def test_damaged_gzip_is_refused_with_the_cause_and_the_fix(write, damage):
    zipped = gzip.compress(TEXT.encode())
    header_bytes = 10
    if damage == "cut off":
        content = zipped[: header_bytes + 5]
    else:
        content = zipped[:header_bytes] + b"\xff" * 30
    with pytest.raises(ConfigError, match=r"plan\.yaml: .*damaged compressed data.* again"):
        files.read_text(write(content), MIB)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_limit_holds_to_the_byte(write, pack):
    assert len(files.read_text(write(pack(b"1" * MIB)), MIB)) == MIB
    with pytest.raises(ConfigError, match=r"plan\.yaml: is larger than the limit of 1 MiB"):
        files.read_text(write(pack(b"1" * (MIB + 1))), MIB)


def test_only_a_zipped_file_has_the_lower_limit(write, monkeypatch):
    monkeypatch.setattr(limits, "UNZIPPED_BYTES", MIB)
    content = b"1" * 2 * MIB
    assert len(files.read_text(write(content), 3 * MIB)) == 2 * MIB
    with pytest.raises(ConfigError, match=r"limit of 1 MiB\. Unzip it first"):
        files.read_text(write(gzip.compress(content)), 3 * MIB)


@on_posix
def test_a_pipe_has_the_limit_too(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    writer = threading.Thread(target=pipe.write_bytes, args=[b"1" * (MIB + 1)], daemon=True)
    writer.start()
    with pytest.raises(ConfigError, match="limit of 1 MiB"):
        files.read_text(pipe, MIB)
    writer.join()


def replace(path, text):
    with files.replacing(path) as scratch:
        scratch.write_text(text)


def permissions(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_new_file_gets_its_folders_and_the_usual_permissions(tmp_path, write):
    path = tmp_path / "a" / "b" / "plan.yaml"
    replace(path, "new")
    assert path.read_text() == "new"
    assert permissions(path) == permissions(write("made by open"))


@on_posix
def test_a_replaced_file_keeps_its_permissions_and_its_links(tmp_path, write):
    path = write("old")
    path.chmod(0o640)
    link = tmp_path / "link.yaml"
    link.symlink_to(path)
    replace(link, "new")
    assert link.is_symlink()
    assert path.read_text() == "new"
    assert permissions(path) == 0o640


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(write):
    path = write("old")
    with pytest.raises(KeyboardInterrupt), files.replacing(path) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old"
    assert list(path.parent.iterdir()) == [path]


@on_posix
def test_a_missing_folder_in_the_path_does_not_hide_a_hard_link(tmp_path, write):
    path = write("old")
    os.link(path, tmp_path / "twin")
    replace(tmp_path / "missing" / ".." / path.name, "new")
    assert (tmp_path / "twin").read_text() == "new"


@pytest.mark.parametrize("name", ["new/sub/..", "new/."])
def test_a_path_that_can_only_be_a_folder_is_refused(tmp_path, name):
    with pytest.raises(ConfigError, match="Is a directory"):
        replace(f"{tmp_path}/{name}", "new")
    assert list(tmp_path.iterdir()) == []


def test_an_empty_name_is_called_that():
    with pytest.raises(ConfigError, match="is empty"):
        replace("", "new")


@on_posix
def test_a_replaced_file_keeps_its_group(write):
    path = write("old")
    usual = path.stat().st_gid
    others = [usual + 1] if os.geteuid() == 0 else sorted(set(os.getgroups()) - {usual})
    if not others:
        pytest.skip("needs a user who is in two groups")
    os.chown(path, -1, others[0])
    replace(path, "new")
    assert (path.read_text(), path.stat().st_gid) == ("new", others[0])


def test_two_writers_do_not_share_a_scratch_file(write):
    path = write("old")
    with files.replacing(path) as scratch:
        scratch.write_text("slow")
        replace(path, "quick")
    assert path.read_text() == "slow"


def test_a_path_that_cannot_be_written_is_named_with_the_cause(tmp_path):
    folder = tmp_path / "plan.yaml"
    folder.mkdir()
    with pytest.raises(ConfigError, match=r"plan\.yaml: cannot be written: [A-Z]"):
        replace(folder, "new")
    assert list(tmp_path.iterdir()) == [folder]
