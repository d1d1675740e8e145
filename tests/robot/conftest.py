import pytest


@pytest.fixture(autouse=True)
def _skip_the_report(request, monkeypatch):
    """Drawing it takes a second, so only the tests that name it in theirs get one."""
    if "report" not in request.node.name:
        monkeypatch.setattr("gambol.report.page.write_report", lambda *_: None)
