"""The page of a profile in headless Chromium, and its timeline as a trace."""

import json
import os
import shutil

import pytest
import torch

import warploom as wl

pytestmark = pytest.mark.simulator

MARKUP = "</script></code><img src=x onerror=alert(1)> &amp; \"'"


@wl.kernel
def turn(x: wl.array2d(dtype=float)):
    tile, i, j = wl.shared((32, 32), float), wl.threadIdx.y, wl.threadIdx.x
    tile[i, j] = x[i, j]
    wl.syncthreads()
    x[i, j] = tile[j, i]  # </script></code><img src=x onerror=alert(1)> &amp; "'


CONFLICTED = turn.src_line + 4


@pytest.fixture(scope="module")
def simulated():
    with wl.profile() as p:
        turn[1, (32, 32)](torch.randn(32, 32))
    return p


@pytest.fixture(scope="module")
def timed(simulated, tmp_path_factory):
    """As if from a GPU: a role works for 1 µs, waits for 3, and works for 6. Every name in it is markup."""
    path = tmp_path_factory.mktemp("profile") / "timed.json"
    simulated.save(path)
    saved = json.loads(path.read_text(encoding="utf-8"))
    site = {"cause": "pop", "what": f"to pop from {MARKUP}", "path": __file__, "line": CONFLICTED, "text": MARKUP}
    track = {"block": 0, "role": MARKUP, "start": 0, "end": 10_000, "full_at": None, "waits": [[1000, 4000, 0]]}
    saved["kernels"][0] |= {"name": MARKUP, "time": 1e-5, "timeline": {"sites": [site], "tracks": [track]}}
    saved["kernels"][0]["card"]["name"] = MARKUP
    path.write_text(json.dumps(saved))
    return wl.open_profile(path)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def show(browser, tmp_path):
    """Opens a profile's page. The test fails if that needs any other file, or if a script fails or raises a dialog."""
    page, requests, troubles = browser.new_page(offline=True), [], []
    page.on("request", lambda request: requests.append(request.url))
    for event in ("pageerror", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    page.on("console", lambda message: troubles.extend([message] * (message.type == "error")))

    def open_page(profile):
        profile.save(tmp_path / "profile.html")
        page.goto((tmp_path / "profile.html").as_uri())
        return page

    yield open_page
    assert page.locator("img").count() == 0 and len(requests) == 1 and not troubles
    page.close()


def test_the_page_advises_and_links_each_line_to_its_ptx(show, simulated):
    page = show(simulated)
    advice = page.locator(".advice li").inner_text()
    assert f":{CONFLICTED} 32-way bank conflicts" in advice and "pad the array's rows by one" in advice
    assert page.locator(".roofline circle").is_visible()
    row = page.locator(".source .lit")
    assert row.locator("code").text_content().endswith(MARKUP) and "1024" in row.locator("td").all_inner_texts()
    assert "ld.shared" in "".join(page.locator(".ptx .lit").all_inner_texts())
    page.get_by_text("wl.syncthreads()").click()
    lit = "".join(page.locator(".ptx .lit").all_inner_texts())
    assert ".sync" in lit and "ld.shared" not in lit


def test_the_timeline_draws_describes_and_zooms(show, timed):
    page = show(timed)
    assert page.locator("h1").text_content().startswith(MARKUP)
    assert "works 70% · waits 30%" in page.locator(".shares").inner_text()
    canvas, timeline = page.locator("canvas"), page.locator(".timeline")

    def at(microseconds):
        return {"x": round(150 + (canvas.bounding_box()["width"] - 150) * microseconds / 10), "y": 30}

    colour = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
    assert [canvas.evaluate(colour, at(time)) for time in (2.5, 7.5)] == [[240, 113, 58, 255], [18, 163, 127, 255]]
    canvas.hover(position=at(2.5))
    assert (
        page.locator("output").text_content()
        == f"{MARKUP} waits to pop from {MARKUP}: 3 µs\nline {CONFLICTED}: {MARKUP}"
    )
    canvas.evaluate("canvas => canvas.dispatchEvent(new WheelEvent('wheel', {deltaY: -250, ctrlKey: true}))")
    assert int(timeline.get_attribute("data-span")) < 5000
    canvas.dblclick()
    assert timeline.get_attribute("data-span") == "10000"


def test_the_trace_tiles_each_track_with_work_and_waits(timed, tmp_path):
    timed.save(tmp_path / "timed.trace")
    events = json.loads((tmp_path / "timed.trace").read_text(encoding="utf-8"))["traceEvents"]
    spans = [(event["cat"], event["ts"], event["dur"]) for event in events if event["ph"] == "X"]
    assert spans == [("work", 0, 1), ("wait", 1, 3), ("work", 4, 6)]
    assert [event["args"]["name"] for event in events if event["name"] == "thread_name"] == [MARKUP]
