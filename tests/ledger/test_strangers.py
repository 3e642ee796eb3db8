"""What anyone can put on the chain for the price of gas, and what a validator can write as its URL."""

import json
from contextlib import closing, suppress

from gradmint_ledger.database import Database
from gradmint_ledger.index.backlog import Backlog
from gradmint_ledger.queries.network import _evidence_sources
from gradmint_ledger.schema import validators
from gradmint_protocol.errors import BadInput
from gradmint_protocol.spec import Spec
from support.rules import make_spec

ODD_VALUES = ["0", "-1", "1e308", "1e999", "NaN", "9" * 5000, "1e-320", "null", "[]", '""', '"\\ud800"']
ODD_VALUES += ['"1e999999999999"', '"1e-999999999999"', '"sNaN"', '"1.' + "0" * 5000 + '"']


def test_no_value_in_a_spec_raises_anything_but_bad_input():
    """Any other error would end the indexer."""
    document, refused, tried = make_spec().model_dump(mode="json"), 0, 0
    for table in (document, *(part for part in document.values() if isinstance(part, dict))):
        for name, good in table.items():
            table[name] = "ODD"
            for value in ODD_VALUES:
                tried, refused = tried + 1, refused + 1
                with suppress(BadInput):
                    spec = Spec.decode(json.dumps(document).replace('"ODD"', value).encode())
                    assert Spec.decode(spec.encode()).pay.for_tokens(1) > 0
                    refused -= 1
            table[name] = good
    assert tried / 2 < refused < tried


def test_a_flood_of_unsettled_runs_is_not_in_the_way_of_a_settled_one():
    backlog = Backlog(first_wait_s=1000)
    backlog.update(dict.fromkeys(range(5000), 0) | {5000: 1})
    errand = backlog.take(settled=True)
    backlog.update({5000: 2}, only=5000)  # it settles again while it is being read, and that read fails
    backlog.give_back(errand, failed=True)
    assert (errand.run, backlog.take(settled=True).settlements) == (5000, 2)
    for _ in range(5000):
        backlog.give_back(backlog.take(settled=False), failed=True)
    assert backlog.awaited() == [5000]


def test_evidence_links_are_web_addresses_and_private_only_in_a_private_network(tmp_path):
    """No link is followed."""
    with closing(Database(tmp_path / "index")) as database, database.writing() as connection:

        def links_after(number, url):
            seat = {"address": f"{number:040x}", "active": True, "unlocks_at": 0, "stake": 1, "slashed": 0}
            connection.execute(validators.insert(), seat | {"url": url})
            return list(_evidence_sources(connection, "ab"))

        assert links_after(1, "data:text/html,x") == links_after(2, "http://a.example/\r\nSet-Cookie: x") == []
        assert links_after(3, "http://127.0.0.1:8/") == ["http://127.0.0.1:8/v1/evidence/ab"]
        assert links_after(4, "https://user:word@a.example/x/") == ["https://a.example/x/v1/evidence/ab"]
