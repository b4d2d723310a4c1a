import pytest

from rayshift import InvalidInputError
from rayshift.files import write_bytes
from rayshift.outputs import MANIFEST_NAME, OutputGuard


@pytest.fixture
def output_path(tmp_path):
    """A file that `edit` wrote."""
    OutputGuard("edit").write_bytes(path := tmp_path / "é\n.png", b"first")
    return path


def test_output_guard_replaces_unchanged_output_of_same_command(output_path):
    with OutputGuard("edit").atomic_write(output_path) as temporary_path:
        write_bytes(temporary_path, b"second")
    assert output_path.read_bytes() == b"second"
    assert {path.name for path in output_path.parent.iterdir()} == {output_path.name, MANIFEST_NAME}


@pytest.mark.parametrize(("command", "content"), [("edit", b"fir5t"), ("prepare", b"first")])
def test_output_guard_protects_changed_or_foreign_file(command, content, output_path):
    output_path.write_bytes(content)
    with pytest.raises(InvalidInputError, match="--overwrite"):
        OutputGuard(command).write_bytes(output_path, b"second")
    OutputGuard(command, overwrite=True).remove_stale_output(output_path)
    assert output_path.read_bytes() == content
    OutputGuard(command, overwrite=True).write_bytes(output_path, b"second")
    assert output_path.read_bytes() == b"second"


def test_output_guard_never_replaces_input_or_read_only_file(output_path):
    guard = OutputGuard("edit", overwrite=True, input_paths=[None, output_path])
    with pytest.raises(InvalidInputError, match="is also an input"):
        guard.check_paths([output_path])
    guard.remove_stale_output(output_path)
    output_path.chmod(0o444)
    with pytest.raises(InvalidInputError, match="read-only"):
        OutputGuard("edit", overwrite=True).write_bytes(output_path, b"second")
    OutputGuard("edit").remove_stale_output(output_path)
    assert output_path.read_bytes() == b"first"


def test_output_guard_removes_stale_output(output_path):
    OutputGuard("edit").remove_stale_output(output_path)
    assert not output_path.exists()


def test_output_guard_sees_concurrent_writes_after_damaged_manifest_line(output_path):
    guard = OutputGuard("edit")
    guard.check_paths([output_path])
    with output_path.with_name(MANIFEST_NAME).open("ab") as manifest:
        manifest.write(b'\n7\n[[]]\n\xff\n["edit", "trunc')
    OutputGuard("edit").write_bytes(output_path, b"second")
    assert guard.is_unchanged_output(output_path)
