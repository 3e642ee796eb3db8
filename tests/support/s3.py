"""An S3 service: moto's server in a process of its own."""

import os
import sys
from contextlib import contextmanager

import httpcore
import pytest

from support.ports import free_port, server_process


@contextmanager
def s3_server(bucket="blobs"):
    """Gives the URL of an empty bucket. Meanwhile the AWS_* variables, which child processes inherit, point at it."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with server_process(command, port), pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        patch.setenv("AWS_ACCESS_KEY_ID", "test")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "test")
        assert httpcore.request("PUT", f"http://127.0.0.1:{port}/{bucket}", content=b"").status == 200
        yield f"s3://{bucket}"
