"""Reading of rendered HTML pages, as text or in a browser."""

import html
import re
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from ltv_tasks.infrastructure.bundled import DAGS_DIRECTORY
from ltv_tasks.reports.viewer import Viewer
from support.programs import require_any_program

BROWSER_TIMEOUT_MILLISECONDS = 90_000
DAG_IDS = frozenset(path.stem for path in DAGS_DIRECTORY.glob("*.py"))
ADMINISTRATOR = Viewer(readable_dag_ids=DAG_IDS, triggerable_dag_ids=DAG_IDS)


def extract_text(page):
    """Return the text of the HTML `page`, with single spaces between words and between table cells."""
    without_style = re.sub(r"(?s)<style>.*?</style>", "", page)
    without_tags = re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", " ", without_style))
    return " ".join(html.unescape(without_tags).split())


@contextmanager
def open_browser_page(address, **options):
    """Yield a Chromium page with Playwright's `options`. Its requests outside `address` are aborted, and fail."""
    chromium_path = require_any_program("chromium", "chromium-browser", "google-chrome")
    external_urls = []

    def abort_external_request(route):
        external_urls.append(route.request.url)
        route.abort()

    expect.set_options(timeout=BROWSER_TIMEOUT_MILLISECONDS)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium_path) as browser:
        page = browser.new_page(base_url=address, viewport={"width": 1400, "height": 1000}, **options)
        page.set_default_timeout(BROWSER_TIMEOUT_MILLISECONDS)
        page.route(lambda url: not url.startswith(address), abort_external_request)
        yield page
        assert external_urls == []


def submit_login(page, login, password):
    """Fill in and submit Airflow's login form, which `page` shows."""
    page.fill("[name=username]", login)
    page.fill("[name=password]", password)
    page.click("[type=submit]")
