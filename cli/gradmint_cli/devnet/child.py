"""One of a devnet's processes: `python -m gradmint_cli.devnet.child KIND ARGUMENTS...`.

It ends when its standard input closes, so none outlives the devnet, however that ends.
"""

import os
import signal
import sys
import threading


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.killpg(0, signal.SIGKILL)  # its own group, which holds any compiler that it started


def main() -> int:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    kind = sys.argv.pop(1)
    if kind == "chain":
        from gradmint_cli.devnet import chain

        return chain.main()
    from gradmint_cli.devnet.kinds import CHEATS, ROGUES
    from gradmint_cli.main import run

    if kind in CHEATS:
        from gradmint_cli.devnet.cheats import MINERS

        return run(sys.argv[1:], MINERS[kind])
    if kind in ROGUES:
        from gradmint_cli.devnet.rogues import SERVICES

        return run(sys.argv[1:], SERVICES[kind])
    return run(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
