"""The manual's links lead somewhere, and its Python runs."""

import re

import pytest
from helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_to_a_file_and_a_heading(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    ("page", "name", "shape"), [("episodes", "batch.frames['image']", (16, 7, 32, 32, 3)), ("motion", "scores", (16,))]
)
def test_the_shapes_are_as_the_page_says(page, name, shape):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert eval(name, names).shape == shape
