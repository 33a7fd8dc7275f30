"""`legation console`, and a real browser on it."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.rig.guard import needs
from tests.rig.world import LEGATION

expect.set_options(timeout=60_000)
_OFFLINE = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextlib.contextmanager
def serving(world, *arguments):
    """Yields the address that it prints."""
    with started(world, *arguments) as (url, _):
        yield url


@contextlib.contextmanager
def started(world, *arguments):
    command = [*LEGATION, "console", "-n", world.namespace, *arguments]
    with subprocess.Popen(command, env=world.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip(), process
        finally:
            process.terminate()
            said = process.stderr.read()
            assert "Traceback" not in said and "error:" not in said, said


@contextlib.contextmanager
def browsing(url):
    with browser(url.removesuffix("fleet")) as open_tab:
        yield open_tab(url)


@contextlib.contextmanager
def browser(*allowed):
    """Yields what opens a tab with cookies of its own, which agrees to every question and keeps them in `questions`.

    A script's error, a blocked resource or a request to anywhere but `allowed` fails.
    """
    needs(program := shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        chromium, wrong = playwright.chromium.launch(executable_path=program, args=_OFFLINE), []

        def open_tab(url):
            page = chromium.new_page(viewport={"width": 1200, "height": 600}, ignore_https_errors=True)
            page.questions = []
            page.set_default_timeout(60_000)
            page.on("dialog", lambda dialog: page.questions.append(dialog.message) or dialog.accept())
            page.on("pageerror", lambda error: wrong.append(error))
            page.on("console", lambda line: "Content Security" in line.text and wrong.append(line.text))
            page.on("request", lambda sent: sent.url.startswith(allowed) or wrong.append(sent.url))
            page.goto(url)
            return page

        yield open_tab
        chromium.close()
    assert wrong == []


def follow(page, *links):
    for link in links:
        with page.expect_navigation():
            page.get_by_role("link", name=link, exact=True).first.press("Enter")


def press(page, button):
    """By keyboard, as everything is."""
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).press("Enter")


def look(page, name):
    """It fits a phone. With LEGATION_SCREENSHOTS set to a folder, it is also saved there in four looks."""
    folder = os.environ.get("LEGATION_SCREENSHOTS")
    for width in (390, 1200):
        page.set_viewport_size({"width": width, "height": 600})
        assert page.locator("html").evaluate("root => root.scrollWidth") <= width
        for scheme in ("dark", "light") if folder else ():
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder, f"{name}-{width}-{scheme}.png"), full_page=True)
