"""Compiles the Vyper sources into the artifacts that ship: `python -m gradmint_contracts.build`.

Only this module needs the compiler.
"""

import json
from pathlib import Path

import vyper
from vyper.compiler.input_bundle import FilesystemInputBundle

from gradmint_contracts.abi import ARTIFACTS

SOURCES = Path(__file__).parent / "sources"
CONTRACTS = ("Token", "Stakes", "Runs")


def compile_artifact(name: str) -> str:
    sources = FilesystemInputBundle([SOURCES])
    output = vyper.compile_from_file_input(
        sources.load_file(Path(f"{name}.vy")), input_bundle=sources, output_formats=["abi", "bytecode"]
    )
    entries = ",\n".join(sorted(json.dumps(entry, sort_keys=True) for entry in output["abi"]))
    return (
        f'{{"compiler": "vyper {vyper.__version__}",\n"abi": [\n{entries}\n],\n"bytecode": "{output["bytecode"]}"}}\n'
    )


if __name__ == "__main__":
    for contract in CONTRACTS:
        (ARTIFACTS / f"{contract}.json").write_text(compile_artifact(contract), encoding="utf-8")
