"""`report`: find the runs, and compare them."""

from pathlib import Path

from gambol.config.results import ReportOptions
from gambol.errors import InputError
from gambol.report.comparison import Section, group_runs, write_comparison
from gambol.report.page import is_our_page
from gambol.report.reading import find_runs, read_runs
from gambol.runs.folder import RunFolder


def report(options: ReportOptions) -> list[Section]:
    """Write the page that compares the runs, and return what it shows."""
    _check_page(options.out)
    sections = group_runs(read_runs(find_runs(options.paths)))
    write_comparison(options.out, sections)
    return sections


def _check_page(page: Path) -> None:
    """Only an earlier comparison, or an empty file, may be replaced."""
    if page.is_dir() or (page.exists() and page.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{page} is there already, and is not an HTML page; name an .html file with --out")
    if page.exists() and page.stat().st_size > 0 and not is_our_page(page):
        raise InputError(f"{page} is there already, and gambol did not write it; choose another --out")
    beside = RunFolder(page.resolve().parent)
    if beside.holds_run() and page.resolve() == beside.report:
        raise InputError(f"{page} is a run's own report; choose another --out")
