import subprocess
import sys

import pytest

from gradmint_network.files import lock_folder, write_atomically, write_secret_once
from gradmint_protocol.errors import BadInput


def names_in(folder):
    return [path.name for path in folder.iterdir()]


def test_a_write_replaces_the_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "new" / "folder" / "file"
    write_atomically(path, b"one")
    write_atomically(path, b"two", private=True)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, names_in(path.parent)) == (b"two", 0o600, ["file"])


def test_a_write_that_runs_out_of_room_keeps_the_old_file_and_names_it(tmp_path):
    path = tmp_path / "journal"
    path.write_bytes(b"old")
    script = (
        "import pathlib, resource, sys; from gradmint_network.files import write_atomically;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); write_atomically(pathlib.Path(sys.argv[1]), bytes(999))"
    )
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True)
    assert f"File too large: '{path}'" in result.stderr
    assert (path.read_bytes(), names_in(tmp_path)) == (b"old", ["journal"])


def test_a_secret_is_never_replaced(tmp_path):
    write_secret_once(tmp_path / "key", b"first")
    with pytest.raises(FileExistsError):
        write_secret_once(tmp_path / "key", b"second")
    assert ((tmp_path / "key").read_bytes(), names_in(tmp_path)) == (b"first", ["key"])


def test_a_folder_is_locked_until_its_holder_is_killed(tmp_path):
    script = (
        "import pathlib, sys; from gradmint_network.files import lock_folder\n"
        "with lock_folder(pathlib.Path(sys.argv[1])): print(flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline()
        with pytest.raises(BadInput, match="in use"), lock_folder(tmp_path):
            pass
        holder.kill()
    with lock_folder(tmp_path):
        pass
