import base64

import httpx
import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from gradmint_contracts.saved_proof import PROOF_FILE, SavedProof
from gradmint_ledger.queries.paging import _encode
from gradmint_protocol.hashing import digest
from gradmint_protocol.units import checksummed

LISTS = ["/transfers", "/runs", "/runs/0/rounds", "/runs/0/rounds/1/jobs", "/validators", "/slashes", "/leaderboard"]
LISTS += ["/accounts/{}/jobs", "/accounts/{}/transfers"]


def refusal(ledger, path, status=400, **query):
    answer = ledger.http.get("/v1" + path, params=query)
    assert answer.status_code == status, answer.text
    return answer.json()["detail"]


@pytest.mark.parametrize("path", LISTS)
def test_pages_of_one_add_up_to_the_list(ledger, story, path):
    path = path.format(story.honest.wallet)
    whole = ledger.get(path, limit=200)
    assert len(whole["items"]) > 1 and whole["next"] is None
    assert ledger.every(path, limit=1) == whole["items"]


def test_filters(ledger, story):
    wallet = story.honest.wallet
    own = [each for each in ledger.every("/transfers") if wallet in (each["sender"], each["receiver"])]
    assert ledger.every(f"/accounts/{wallet}/transfers") == own
    assert [slash["role"] for slash in ledger.every("/slashes", account=checksummed(story.cheat.wallet))] == ["miner"]
    assert ledger.every("/slashes", run=1) == ledger.every("/leaderboard", run=1) == []
    assert ledger.every("/leaderboard", run=0) == ledger.every("/leaderboard")


def test_addresses_in_lower_case_or_checksummed_and_no_other_way(site, story):
    wallet = story.honest.wallet
    assert site.get(f"/accounts/{checksummed(wallet)}") == site.get(f"/accounts/{wallet}")
    assert site.get("/accounts/0x" + "ab" * 20)["balance"] == "0"
    for tail in ("", "/jobs", "/transfers", "/claims/0"):
        assert "checksum" in refusal(site, f"/accounts/0x{checksummed(wallet)[2:].swapcase()}{tail}")
        for text in (wallet[:-1], wallet[2:], "0x" + "g" * 40, "%1b[2J", "' OR 1=1 --"):
            assert "is not an address" in refusal(site, f"/accounts/{text}{tail}")


def test_a_cursor_that_is_damaged_forged_or_of_another_list_is_refused(ledger, story):
    good = ledger.get("/transfers", limit=1)["next"]
    forged = [_encode("transfers None", numbers) for numbers in ([2**63, 0], [1], [1, 2, 3])]
    others = [ledger.get(f"/accounts/{story.honest.wallet}/transfers", limit=1)["next"]]
    junk = ["", "é", "\0", "A" * 5000, base64.urlsafe_b64encode(b"\xff" * 9).decode()]
    for cursor in (good[:-1], good + "A", good.swapcase(), *forged, *others, *junk):
        assert "cursor is not one of this list's" in refusal(ledger, "/transfers", cursor=cursor)
    assert "cursor" in refusal(ledger, "/leaderboard", cursor=_encode("leaders None", [1, 2**160]))


def test_bad_numbers_and_missing_things(ledger, story):
    for amount in ("0", "-1", "201", "1.5", "ten", "9" * 5000):
        assert refusal(ledger, "/runs", limit=amount).startswith("query.limit: ")
    for number in ("-1", "0x1", str(2**63)):
        assert refusal(ledger, f"/runs/{number}").startswith("path.id: ")
    assert "slash's id" in refusal(ledger, "/slashes/1")
    paths = [
        "/runs/2",
        "/runs/2/rounds",
        "/runs/2/curve",
        "/runs/1/spec",
        "/runs/0/rounds/99",
        "/runs/0/rounds/99/jobs",
    ]
    for path in [*paths, "/slashes/1-1", "/evidence/" + "0" * 64, f"/accounts/{story.honest.wallet}/claims/1"]:
        assert "no " in refusal(ledger, path, 404)


def test_no_answer_can_drive_a_terminal_and_the_spec_is_exact(ledger, story):
    assert ledger.get("/runs/0")["name"] == '<script>alert(1)</script><img src=x> \\x1b[2J\\x9b\\x00\\u202e"&'
    for path in ("/runs", "/runs/0", "/runs/0/spec", "/validators"):
        assert ledger.http.get("/v1" + path).text.isprintable()
    assert digest(ledger.http.get("/v1/runs/0/spec").content) == story.training.run.state().spec


def test_a_slash_explains_itself_and_leads_to_its_evidence(ledger, story):
    slash = ledger.get("/slashes/" + ledger.every("/slashes", account=story.cheat.wallet)[0]["id"])
    verdict = next(verdict for verdict in story.training.verdicts() if verdict.outcome == "slashed")
    assert (slash["reason"], slash["forfeited"]) == (verdict.reason, str(verdict.pay))
    assert ledger.every(f"/accounts/{story.cheat.wallet}/jobs")[0]["evidence"] == slash["evidence"]
    source = f"{story.world.validator_url}/v1/evidence/{verdict.evidence.hex()}"
    assert slash["evidence_urls"] == [source]  # and not the validator whose URL is a script
    assert ledger.http.get(slash["evidence_url"]).headers["location"] == source
    assert httpx.get(source, trust_env=False).text == f"evidence {slash['evidence']}"


def test_the_claim_file_is_one_that_the_wallet_reads(site, story, tmp_path):
    (tmp_path / "proof").write_bytes(site.http.get(f"/v1/accounts/{story.honest.wallet}/claims/0/file").content)
    saved = SavedProof.read(tmp_path / "proof", PROOF_FILE)
    assert (saved.invite, saved.pay) == (story.world.invite, story.training.proof(story.honest.wallet))


def test_a_curve_keeps_both_ends_and_rates_the_work_between(ledger, story):
    summaries = [played.settled.summary for played in story.training.game.rounds]
    assert [point["eval_loss"] for point in ledger.get("/runs/0/curve")["points"]] == [s.eval_loss for s in summaries]
    first, last = ledger.get("/runs/0/curve", points=2)["points"]
    assert (first["round"], last["round"], first["tokens_per_s"]) == (0, len(summaries) - 1, None)
    seconds = last["time"] - first["time"]
    assert last["tokens_per_s"] == (sum(s.training_tokens for s in summaries) / seconds if seconds else None)
    assert ledger.get("/runs/1/curve") == {"points": []}


def test_every_operation_keeps_to_its_description(ledger, story):
    description = ledger.http.get("/openapi.json").json()
    wanted = [not_a_server_error, checks.status_code_conformance, checks.content_type_conformance]
    wanted.append(checks.response_schema_conformance)
    slash = ledger.every("/slashes")[-1]
    real = {"address": story.honest.wallet, "id": 0, "round": 3, "hash": slash["evidence"]}
    operations = [found.ok() for found in schemathesis.openapi.from_dict(description).get_all_operations()]
    assert len(operations) == len(description["paths"]) > 15
    for operation in operations:
        known = real | ({"id": slash["id"]} if "slashes" in operation.path else {})
        answer = ledger.http.get(operation.path.format(**known))
        assert answer.status_code in (200, 307)
        operation.validate_response(answer)

        @settings(max_examples=8)
        @given(st.one_of([operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode]))
        def conforms(case):
            case.call_and_validate(base_url=ledger.url, checks=wanted, allow_redirects=False)

        conforms()
