"""The pages, opened in a real browser."""

import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

NASTY = "<img src=x onerror=document.title=1><b>"


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def show(browser):
    def show(path):
        page, problems = browser.new_page(offline=True), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on(
            "request", lambda request: problems.append(request.url) if request.resource_type != "document" else None
        )
        page.goto(Path(path).absolute().as_uri())
        page.wait_for_selector(".chart .main-svg")
        assert problems == []
        assert page.locator("img, b").count() == 0
        return page

    return show


def test_tracks(cli, scenes, show):
    (scenes / "one").rename(scenes / NASTY)
    cli("track", scenes / NASTY, "-o", "tracks.txt", "--report", "page.html")
    page, ids = show("page.html"), {line.split(",")[1] for line in Path("tracks.txt").read_text().splitlines()}
    assert page.title() == f"Tracks of {NASTY}"
    assert page.locator("h2").all_inner_texts() == [
        "Summary",
        "Links to check first",
        "Timeline",
        "Paths",
        "Objects in view",
    ]
    assert page.locator(".chart").first.locator(".trace").count() == len(ids)
    probabilities = list(map(float, page.locator("tr td:nth-child(4)").all_inner_texts()))
    assert probabilities == sorted(probabilities) != []


def test_scores(cli, scenes, show):
    cli("track", scenes, "-o", NASTY)
    cli("eval", scenes, NASTY, "--report", "page.html")
    page = show("page.html")
    assert page.locator(".legendtext").text_content() == NASTY
    assert page.locator(".bars .point").count() == 2
    assert NASTY in page.locator("td").all_inner_texts()


def test_training(cli, scenes, show):
    cli("train", scenes, "-o", "model", "--rounds", 2, "--clips", 8, "--report", "page.html")
    assert {"online", "lookahead"} <= set(show("page.html").locator(".legendtext").all_text_contents())
