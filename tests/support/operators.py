"""The commands of the manual, typed on hosts that are network namespaces."""

import json
import subprocess

from support.devnet import GRADMINT, prose
from support.manual import shown

CURL = "curl", "-sf", "--retry", "30", "--retry-connrefused", "--retry-delay", "1"
SPEC = """
version = 1
preset = "nano"
data = "text.txt"
model = { width = 32, hidden = 64, layers = 1, heads = 1, kv_heads = 1 }
work = { rounds = %d, sequence_length = 16, rows = 4, steps = 4, stint_jobs = 2, held_out_rows = 8 }
terms = { window_rounds = 2 }
pay = { minimum_bond = 0.002, newcomer_work_bits = 8 }
timing = { turn_seconds = 4, idle_seconds = %s, poll_seconds = 0.25 }
"""


def ask(host, *arguments, env=None):
    return json.loads(host.run([*GRADMINT, *arguments, "--json"], env=env).stdout)


def rpc(host, url, method, *parameters):
    request = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters})
    answer = json.loads(host.run([*CURL, url, "--json", request]).stdout)
    assert "error" not in answer, answer
    return answer["result"]


def serve(host, log, *arguments, prefix=(), env=None):
    with log.open("a") as file:
        return host.start([*prefix, *GRADMINT, *arguments], env=env, stdout=file, stderr=subprocess.STDOUT)


def deploy(host, folder, wallet, rpc_url, founders, allocations=()):
    """`founders` maps each address to its URL. Returns the network's address."""
    stake = 400_000_000 // len(founders)
    lines = ["confirmations = 1"]
    lines += [f'[[validators]]\naddress = "{a}"\nstake = {stake}\nurl = "{url}"' for a, url in founders.items()]
    lines += [f'[[allocations]]\naddress = "{address}"\namount = 1_000_000' for address in allocations]
    (folder / "genesis.toml").write_text("\n".join(lines))
    words = {"genesis.toml": folder / "genesis.toml", "https://rpc.example": rpc_url}
    line = shown("gradmint network deploy genesis.toml --rpc https://rpc.example", words)
    return ask(host, *line, "--wallet", wallet)["network"]


def create_run(host, folder, wallet, rpc_url, network, blobs, *options, rounds, idle_seconds):
    """Creates and funds a run, and returns its invite."""
    prose(folder / "text.txt")
    (folder / "run.toml").write_text(SPEC % (rounds, idle_seconds))
    words = {"run.toml": folder / "run.toml", "URL": rpc_url, "ADDRESS": network, "~/.gradmint/validator/blobs": blobs}
    line = shown(
        "gradmint run create run.toml --rpc URL --contract ADDRESS --publish ~/.gradmint/validator/blobs", words
    )
    invite = ask(host, *line, *options, "--wallet", wallet, "--yes")["invite"]
    ask(host, *shown("gradmint run fund INVITE 1000", INVITE=invite), "--rpc", rpc_url, "--wallet", wallet, "--yes")
    return invite
