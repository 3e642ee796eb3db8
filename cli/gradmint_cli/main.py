"""The `gradmint` command. A subcommand's module is imported only when it is called, so that help is instant."""

import gc
import importlib
import os
import sys

import click

from gradmint_cli.output import INTERRUPTED
from gradmint_engine.errors import EngineError
from gradmint_protocol.errors import BadInput, GradmintError
from gradmint_protocol.text import plain

SUBCOMMANDS = {
    "devnet": "Run a whole network on this machine.",
    "node": "Mine, and see what each job paid.",
    "validator": "Stake, audit and settle.",
    "ledger": "Index the chain and serve the API and dashboard.",
    "wallet": "Keys and tokens.",
    "data": "Prepare and publish a corpus.",
    "run": "Write, try, create and fund a training run.",
    "network": "Deploy the contracts.",
    "export": "Save a run's latest model for transformers.",
    "audit": "Recompute one job, or check a fraud's evidence.",
    "verify": "Check a model's whole history.",
    "doctor": "Test that this device computes the right bits.",
    "bench": "Time a miner's step beside compiled PyTorch.",
    "plan": "Estimate a run's time, traffic, bond and cost.",
}
# PyTorch's idle threads spin for milliseconds, which beside any busy program makes a step many times slower. A short
# spin still bridges the gaps between a stage's loops, where waking a thread each time would cost a seventh of the step.
THREAD_WAITS = {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "1000"}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in SUBCOMMANDS:
            return None
        return importlib.import_module(f"gradmint_cli.commands.{cmd_name}").command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(SUBCOMMANDS.items()))


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(package_name="gradmint")
def gradmint() -> None:
    """Train one language model with strangers, and get paid for steps that anyone can recompute."""


def _fail(message: str, status: int) -> int:
    click.echo(f"gradmint: {plain(message)}", err=True)
    return status


def run(arguments: list[str], stand_in: object = None) -> int:
    """`stand_in` replaces a daemon's class, which is how the devnet runs dishonest peers."""
    if not THREAD_WAITS.keys() & os.environ.keys():
        os.environ.update(THREAD_WAITS)
    try:
        return gradmint.main(arguments, "gradmint", standalone_mode=False, obj=stand_in) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message(), err=True)
        return BadInput.exit_status
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        cure = f" See '{context.command_path} --help'." if context else ""
        return _fail(error.format_message() + cure, BadInput.exit_status)
    except click.Abort:
        return INTERRUPTED
    except GradmintError as error:
        return _fail(str(error), error.exit_status)
    except EngineError as error:
        return _fail(str(error), BadInput.exit_status)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), BadInput.exit_status)


def main() -> None:
    status = run(sys.argv[1:])
    gc.freeze()  # or Python would walk all of PyTorch and web3 on its way out, which is a fifth of a short command
    sys.exit(status)
