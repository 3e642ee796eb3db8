import os
import subprocess
import sys

import pytest

from gradmint_cli.main import SUBCOMMANDS, THREAD_WAITS, run
from support.devnet import gradmint


@pytest.mark.parametrize("name", SUBCOMMANDS)
def test_every_command_has_help(name, capsys):
    assert run([name, "--help"]) == 0
    assert capsys.readouterr().out.startswith(f"Usage: gradmint {name}")


def test_help_loads_nothing_heavy():
    script = f"""
import sys
from gradmint_cli.main import run
for name in {list(SUBCOMMANDS)}:
    run([name, "--help"])
print([name for name in ("torch", "web3", "fastapi") if name in sys.modules])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "[]"


@pytest.mark.parametrize(("chosen", "spins"), [({}, 1000), ({"OMP_WAIT_POLICY": "passive"}, 0)])
def test_pytorchs_threads_spin_only_briefly_unless_the_user_has_chosen(chosen, spins):
    script = "from gradmint_cli.main import run; run(['--help']); import torch"
    environment = {name: value for name, value in os.environ.items() if name not in THREAD_WAITS}
    environment |= chosen | {"OMP_DISPLAY_ENV": "verbose"}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, check=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in done.stderr


def test_an_unknown_command_gets_one_line():
    assert len(gradmint("mine", status=2).stderr.splitlines()) == 1
