"""Real Chromium for the workbench's tests. With WORKBENCH_SHOTS=FOLDER, pictures of its pages are saved there."""

import contextlib
import os
import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium")
FLAGS = "--disable-background-networking --disable-component-update --disable-sync --disable-quic --no-first-run"
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@contextlib.contextmanager
def chromium():
    expect.set_options(timeout=15_000)
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=CHROMIUM, args=FLAGS.split()) as browser,
    ):
        yield browser


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def shoot(page, name, scheme="light"):
    if folder := os.environ.get("WORKBENCH_SHOTS"):
        page.emulate_media(color_scheme=scheme)
        page.screenshot(path=f"{folder}/{name}.png", full_page=True)
