"""`report`: find the runs, and compare them."""

import os

from gambol.config.results import ReportOptions
from gambol.errors import InputError
from gambol.report.comparison import Section, group_runs, write_comparison
from gambol.report.page import is_our_page
from gambol.report.reading import find_runs, read_runs
from gambol.runs.folder import RunFolder


def report(options: ReportOptions) -> list[Section]:
    """Write the page that compares the runs, and return what it shows."""
    _check_page(options)
    sections = group_runs(read_runs(find_runs(options.paths)))
    write_comparison(options.page, sections)
    return sections


def _check_page(options: ReportOptions) -> None:
    """Only an earlier comparison, or a page that the user has named, may be replaced."""
    page = options.page
    if page.is_dir() or (page.exists() and page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} is there already, and is no page; name an .html file with --out")
    if options.out is None and os.path.lexists(page) and not is_our_page(page):
        raise InputError(f"{page} is there already, and gambol did not write it; name the page with --out")
    beside = RunFolder(page.resolve().parent)
    if beside.holds_run() and page.resolve() == beside.report:
        raise InputError(f"{page} is a run's own report; choose another --out")
