import errno
import subprocess
import sys

import pytest

from rayshift import InvalidInputError, ResourceUnavailableError
from rayshift.files import (
    atomic_write,
    check_output_path,
    remove_stale_temporary_files,
    write_bytes,
)


def test_atomic_write_preserves_file_on_error(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(ResourceUnavailableError, match="No space"), atomic_write(path) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.txt", "old")]


@pytest.mark.parametrize(
    ("name", "error_type", "message"),
    [
        ("output.txt", InvalidInputError, "must end in .png"),
        ("directory.png", InvalidInputError, "is a directory"),
        ("directory.png/../input.png", InvalidInputError, "is also an input"),
        ("input.png/output.png", ResourceUnavailableError, "cannot write into"),
    ],
)
def test_check_output_path_rejects_unusable_path(name, error_type, message, tmp_path):
    (tmp_path / "directory.png").mkdir()
    (input_path := tmp_path / "input.png").touch()
    with pytest.raises(error_type, match=message):
        check_output_path(tmp_path / name, (".png",), None, input_path)


def test_atomic_write_keeps_permissions_and_refuses_read_only_file(tmp_path):
    (path := tmp_path / "private.txt").touch(0o600)
    write_bytes(path, b"new")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    with pytest.raises(InvalidInputError, match="read-only"):
        write_bytes(path, b"newer")
    assert path.read_bytes() == b"new"


def test_atomic_write_removes_temporary_files_of_killed_process_only(tmp_path):
    script = (
        "import sys; from rayshift.files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as path: path.touch(); print(flush=True); input()"
    )
    command = [sys.executable, "-c", script, tmp_path / "killed.txt"]
    (tmp_path / ".partial-notes.txt").touch()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        remove_stale_temporary_files(tmp_path)
        assert len(list(tmp_path.glob("*.txt"))) == 2
        writer.kill()
        writer.wait()
    write_bytes(tmp_path / "next.txt", b"")
    assert {path.name for path in tmp_path.iterdir()} == {"next.txt", ".partial-notes.txt"}
