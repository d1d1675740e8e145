"""MkDocs hooks. They bring the README, and the source files that pages link to, into the site.

Links in the manual are written for the repository, where they lead out of docs/.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parent.parent
LINK = re.compile(r"(?<=\]\()(?!\w+:|#)[^)#]+")
FLAG = re.compile(r"<code>(?=--[\w-]+</code>)")
PAGES_FROM_THE_ROOT = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md"}


def place_in_repository(page):
    return next((name for name, own in PAGES_FROM_THE_ROOT.items() if own == page), f"docs/{page}")


def place_in_site(path):
    return PAGES_FROM_THE_ROOT.get(path) or (path[5:] if path.startswith("docs/") else f"source/{path}.md")


def target_of(link, page):
    return posixpath.normpath(posixpath.join(posixpath.dirname(place_in_repository(page)), link))


def on_files(files, config):
    for name, page in PAGES_FROM_THE_ROOT.items():
        files.append(File.generated(config, page, content=(ROOT / name).read_text()))
    pages = files.documentation_pages()
    targets = {target_of(link, page.src_uri) for page in pages for link in LINK.findall(page.content_string)}
    for target in sorted(targets):
        page = place_in_site(target)
        if page.startswith("source/") and (ROOT / target).is_file():
            content = f"# {target}\n\n````{Path(target).suffix[1:]}\n{(ROOT / target).read_text()}````\n"
            files.append(File.generated(config, page, content=content, inclusion=InclusionLevel.NOT_IN_NAV))


def on_page_markdown(markdown, page, **_):
    own = page.file.src_uri
    if own.startswith("source/"):
        return markdown
    folder = posixpath.dirname(own) or "."
    return LINK.sub(lambda link: posixpath.relpath(place_in_site(target_of(link[0], own)), folder), markdown)


def on_page_content(html: str, **_: object) -> str:
    """Mark each flag, so that site.css can keep it on one line."""
    return FLAG.sub('<code class="flag">', html)
