import html
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from playwright.sync_api import sync_playwright

from gradmint_ledger.dashboard import pages
from gradmint_ledger.dashboard.charts import chart
from gradmint_ledger.dashboard.rendering import compact, rounded_tokens
from gradmint_ledger.queries.paging import Window
from gradmint_protocol.records import TOKEN
from gradmint_protocol.units import checksummed

SHOWN_NAME = '<script>alert(1)</script><img src=x> \\x1b[2J\\x9b\\x00\\u202e"&'


def test_every_link_leads_to_a_page_that_is_plain_text_under_a_strict_policy(site, story, monkeypatch):
    monkeypatch.setattr(pages, "Window", lambda cursor=None, limit=4: Window(cursor, limit))
    waiting, seen = ["/"], {"/"}
    for path in waiting:
        answer = site.http.get(path)
        assert answer.status_code in (200, 307), path
        if "text/html" in answer.headers.get("content-type", ""):
            assert answer.headers["content-security-policy"].startswith("default-src 'none'; style-src 'self';")
            assert "out of date" not in answer.text
            assert "<script" not in answer.text and "<b>" not in answer.text
            assert answer.text.replace("\n", "").replace("\u2003", "").isprintable()
            for link in map(html.unescape, re.findall('(?:href|src)="([^"]*)"', answer.text)):
                link = path.partition("?")[0] + link if link.startswith("?") else link
                assert link.startswith(("/", story.world.validator_url + "/v1/evidence/")), (path, link)
                if link.startswith("/") and link not in seen:
                    seen.add(link)
                    waiting.append(link)
    kinds = {re.sub("0x[0-9a-f]+|[0-9-]+|(?<=cursor=).*", "N", path) for path in seen}
    assert {"/slashes/N", "/runs/N/rounds/N", "/accounts/N/jobs?cursor=N", "/token?cursor=N", "/join?run=N"} <= kinds


def test_refusals_are_pages_too(site, story):
    wrong = "0x" + checksummed(story.honest.wallet)[2:].swapcase()
    for path, status, cause in [
        (f"/search?q={wrong}", 400, "checksum"),
        ("/search?q=<script>", 400, "&lt;script&gt;&#39; is not an address"),
        ("/token?cursor=x", 400, "cursor"),
        ("/runs/x", 400, "integer"),
        ("/runs/7", 404, "there is no run 7"),
        ("/nowhere", 404, "Not Found"),
    ]:
        answer = site.http.get(path)
        assert (answer.status_code, answer.headers["content-type"]) == (status, "text/html; charset=utf-8")
        assert cause in answer.text and "<script" not in answer.text


def test_numbers_as_people_read_them():
    amounts = [0, 1, TOKEN - 1, 12345 * TOKEN // 10, 10**6 * TOKEN - 1]
    assert [rounded_tokens(amount) for amount in amounts] == ["0", "<0.0001", "0.9999", "1,234.5", "999,999"]
    assert [compact(number) for number in (0, 999, 999_999, 12_345_678)] == ["0", "999", "1M", "12.3M"]


@given(st.dictionaries(st.integers(0, 10**9), st.none() | st.floats(0, 1e308)), st.booleans())
def test_any_curve_stays_inside_its_plot_with_few_ticks(series, from_zero):
    if found := chart(sorted(series.items()), from_zero):
        assert all(0 <= float(number) <= 100 for number in re.split("[ ,]", found.line))
        assert 2 <= len(found.levels) <= 7 and 1 <= len(found.rounds) <= 6
    else:
        assert all(value is None or value > 1e29 for value in series.values())


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        # It can resolve no name, so even its own background requests stay on this machine.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)
        yield browser
        browser.close()


@pytest.mark.services
@pytest.mark.parametrize(("width", "scripts"), [(1280, False), (360, True)])
def test_in_chromium(browser, site, story, width, scripts):
    """Without scripts, as in Tor Browser; and with them, where a run's name would otherwise get to run one."""
    context = browser.new_context(viewport={"width": width, "height": 800}, java_script_enabled=scripts)
    page, requests, complaints = context.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("dialog", lambda dialog: (complaints.append("a script ran"), dialog.dismiss()))

    page.goto(site.url)
    assert page.inner_text("h1") == SHOWN_NAME and page.title().startswith(SHOWN_NAME)
    lines = [line.bounding_box() for line in page.locator("polyline").all()]
    assert lines and all(line["width"] > width / 4 for line in lines) and lines[0]["height"] > 80
    page.fill("input[name=q]", f" {checksummed(story.cheat.wallet)} ")
    page.press("input[name=q]", "Enter")
    page.wait_for_url("**/accounts/*")
    assert page.inner_text("h1") == checksummed(story.cheat.wallet)
    assert "forfeited in round 3: a spot check" in page.inner_text("main")
    page.click("text=miner slashed")
    page.wait_for_url("**/slashes/*")
    assert "gradmint audit --evidence" in page.inner_text("main")

    tour = [page.url.removeprefix(site.url), "/", "/runs", "/runs/0/rounds/3", f"/accounts/{story.honest.wallet}"]
    for path in [*tour, "/token", "/validators", "/miners", "/join"]:
        page.goto(site.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == width, path
    assert story.world.invite.text() in page.inner_text("main")
    assert complaints == [] and all(url.startswith(site.url) for url in requests)
    context.close()
