import subprocess
from contextlib import contextmanager

import httpx
import psutil
import pytest

from gradmint_cli.main import run
from support.devnet import GRADMINT
from support.manual import shown
from support.ports import wait_until


@contextmanager
def serve(invite, *options):
    command = [*GRADMINT, *shown("gradmint ledger serve INVITE", INVITE=invite), *options]
    with subprocess.Popen([*command, "--listen", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, httpx.Client(base_url=process.stderr.readline().split()[-1], trust_env=False)
        finally:
            process.kill()


def test_it_serves_without_torch_keeps_its_folder_and_stops_on_sigterm(story, site, tmp_path, capsys):
    invite = story.world.invite
    with serve(invite.text(), "--dir", tmp_path, "--rebuild") as (process, http):
        wait_until(lambda: not http.get("/v1/status").json()["behind"], "the ledger")
        assert http.get("/v1/token").json() == site.get("/token")
        assert not any("libtorch" in region.path for region in psutil.Process(process.pid).memory_maps())
        assert run(["ledger", "serve", invite.text(), "--dir", str(tmp_path)]) == 2
        assert "in use by another" in capsys.readouterr().err
        process.terminate()
        assert (process.wait(20), process.stderr.read()) == (0, "")
    stranger = invite.but(run=invite.run.but(contract="0x" + "77" * 20))
    for options in ([], ["--rebuild"]):
        assert run(["ledger", "serve", stranger.text(), "--dir", str(tmp_path), *options]) == 2
        assert "of another network" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--listen", "here"], "not an address to listen on"),
        (["--listen", "127.0.0.1:99999"], "not an address to listen on"),
        (["--poll", "0"], "--poll"),
        (["--poll", "nan"], "--poll"),
        (["--database", "mysql://user:hunter2@/name"], "--database is not usable"),
        (["--database", "hunter2"], "--database is not usable"),
        (["--database", "sqlite://"], "--database is not usable"),
        (["--database", "sqlite:///{folder}/notes.txt"], "not a database"),
        (["--database", "sqlite:///{folder}/no/such/folder"], "unable to open"),
    ],
)
def test_bad_options_get_one_line(story, tmp_path, capsys, options, cause):
    (tmp_path / "notes.txt").write_text("my notes " * 100)
    options = [option.format(folder=tmp_path) for option in options]
    assert run(["ledger", "serve", story.world.invite.text(), "--dir", str(tmp_path), *options]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line and "hunter2" not in line
    assert (tmp_path / "notes.txt").read_text() == "my notes " * 100


@pytest.mark.services
def test_a_database_that_postgres_lacks_is_named_without_its_password(story, postgres_server, tmp_path, capsys):
    url = postgres_server.new_database().replace("@", ":hunter2@") + "_missing"
    assert run(["ledger", "serve", story.world.invite.text(), "--dir", str(tmp_path), "--database", url]) == 3
    (line,) = capsys.readouterr().err.splitlines()
    assert "does not exist" in line and "hunter2" not in line
