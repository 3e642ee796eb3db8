import os
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from gradmint_cli.models import resolve_model
from gradmint_protocol.errors import BadInput
from support.ports import free_port


@contextmanager
def hub(status, code):
    """A hub on loopback that gives every request the same refusal, or with no status, a closed port."""

    class Refusal(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    if status is None:
        yield f"http://127.0.0.1:{free_port()}"
        return
    with HTTPServer(("127.0.0.1", 0), Refusal) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(
    ("status", "code", "exit_status", "cause"),
    [
        (404, "RepoNotFound", 2, "check the spelling"),
        (403, "", 2, "check the spelling"),
        (403, "GatedRepo", 2, "is gated"),
        (None, "", 3, "check the network"),
    ],
)
def test_a_name_that_cannot_be_had_gets_one_line(tmp_path, status, code, exit_status, cause):
    command = [sys.executable, "-c", "from gradmint_cli.main import main; main()", "data", "prepare", __file__]
    with hub(status, code) as url:
        result = subprocess.run(
            [*command, "--out", tmp_path / "out", "--tokenizer", "some/model"],
            env={**os.environ, "HF_ENDPOINT": url, "HF_HOME": str(tmp_path), "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=60,
        )
    assert (result.returncode, result.stderr.count("\n")) == (exit_status, 1)
    assert cause in result.stderr


def test_a_folder_is_used_as_it_is_and_a_file_refused(tmp_path):
    assert resolve_model(str(tmp_path)) == tmp_path
    with pytest.raises(BadInput, match="is a file"):
        resolve_model(__file__)
