"""The browse page, tested in a real browser."""

import os
import shutil

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

import gapgen
from tests.support.factories import create_image

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
)


@pytest.fixture(scope="module")
def browser():
    driver_path = shutil.which("chromedriver")
    if not driver_path:
        pytest.skip("needs Chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root otherwise
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


def get_visible_rows(browser):
    return browser.execute_script(
        "return [...document.querySelectorAll('article')].map(card => Number(card.dataset.row))"
    )


def get_texts(browser, selector):
    return [element.text for element in browser.find_elements(By.CSS_SELECTOR, selector)]


def test_page_sorts_filters_and_escapes_metadata(
    browser, dataset, labelled_images, create_predictions, markup_text, tmp_path
):
    predictions = create_predictions(wrong_rows=[7, 20])
    page = gapgen.browse(dataset, predictions, out=tmp_path / "page.html", source=labelled_images)
    browser.get(page.as_uri())
    assert get_visible_rows(browser)[:2] == [7, 20]
    captions = get_texts(browser, "article:first-child figcaption")
    assert captions == ["Shuffled", "Solved", "Predicted", "Artwork"]
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")

    Select(browser.find_element(By.ID, "order")).select_by_visible_text("Best first")
    assert not {7, 20} & set(get_visible_rows(browser)[:24])

    max_score_input = browser.find_element(By.ID, "max-score")
    max_score_input.send_keys("50")
    assert sorted(get_visible_rows(browser)) == [7, 20]
    max_score_input.clear()

    Select(browser.find_element(By.ID, "field")).select_by_visible_text("department")
    browser.find_element(By.ID, "search").send_keys("a")
    assert browser.find_element(By.ID, "count").text == "15 of 30 puzzles"
    assert markup_text in browser.find_element(By.ID, "cards").text
    assert browser.title == "data, test"
    assert browser.get_log("browser") == []


def test_page_shows_loose_puzzles_without_predictions(browser, tmp_path):
    puzzles = [
        gapgen.cut(create_image(0), cut="fracture", pieces=piece_count, piece_size=32)
        for piece_count in (4, 2, 3)
    ]
    browser.get(gapgen.browse(puzzles, out=tmp_path / "page.html", limit=2).as_uri())
    Select(browser.find_element(By.ID, "sort")).select_by_visible_text("Pieces")
    assert get_visible_rows(browser) == [1, 0]
    assert "first 2 of 3" in browser.find_element(By.TAG_NAME, "body").text


def test_browse_replaces_only_a_generated_page(dataset, tmp_path):
    path = tmp_path / "index.html"
    for _ in range(2):
        gapgen.browse(dataset, out=path, limit=1)
    path.write_text("user content")
    with pytest.raises(gapgen.UsageError, match="did not write"):
        gapgen.browse(dataset, out=path)
    assert path.read_text() == "user content"
