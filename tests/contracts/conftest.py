import pytest

from gradmint_cli.devnet.chain import EmbeddedChain
from gradmint_contracts import Chain
from gradmint_protocol.hashing import digest
from support.deployment import CREATOR, TERMS, WITH_GAS, deploy_default


@pytest.fixture(scope="session")
def deployed():
    evm = EmbeddedChain(fund=WITH_GAS)
    network = deploy_default(Chain(evm.post))
    network.create_run(CREATOR, digest(b"spec"), TERMS)
    return evm, network, network.chain.head()


@pytest.fixture
def evm(deployed):
    evm, _, start = deployed
    evm.rewind(start)
    return evm


@pytest.fixture
def network(deployed, evm):
    return deployed[1]


@pytest.fixture
def run(network):
    return network.run(0)
