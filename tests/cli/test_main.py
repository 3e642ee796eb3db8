import os
import subprocess
import sys

import pytest

from gradmint_cli.main import SUBCOMMANDS, run
from support.devnet import gradmint


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_command_has_help(name, capsys):
    assert run([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: gradmint {name}")


def test_help_loads_nothing_heavy_and_threads_are_told_not_to_spin():
    script = f"""
import os, sys
from gradmint_cli.main import run
for name in {list(SUBCOMMANDS)}:
    run([name, "--help"])
print(os.environ["OMP_WAIT_POLICY"], [name for name in ("torch", "web3", "fastapi") if name in sys.modules])
"""
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert done.stdout.splitlines()[-1] == "passive []"


def test_an_unknown_command_gets_one_line():
    assert len(gradmint("mine", status=2).stderr.splitlines()) == 1
