"""Every link in the manual, and every mention of one of its pages elsewhere, leads somewhere."""

import re

from harness import ROOT

MANUAL = sorted((ROOT / "docs").rglob("*.md"))
PAGES = [*MANUAL, ROOT / "README.md", ROOT / "CHANGELOG.md"]
SOURCE_FOLDERS = "agent|bench|cli|common|coordinator|deploy|examples|proto|sdk|tests|trainer|.ci"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def exists(start, link):
    """`start` is the page that a bare anchor refers to. A path starts at its folder."""
    path, _, anchor = link.partition("#")
    target = start.parent / path if path else start
    return target.exists() and (not anchor or anchor in anchors(target))


def test_relative_links_and_their_anchors_exist():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([^)\s]+)\)", prose(page))
        if "://" not in link
    ]
    assert links
    assert [found for found in links if not exists(*found)] == []


def test_pages_that_other_files_name_exist():
    files = list(ROOT.iterdir())
    files += [path for name in SOURCE_FOLDERS.split("|") for path in (ROOT / name).rglob("*")]
    mentions = [
        (path, link.decode())
        for path in files
        if path.is_file() and path.suffix != ".pyc"
        for link in re.findall(rb"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", path.read_bytes())
    ]
    assert mentions
    assert [(path, link) for path, link in mentions if not exists(ROOT / "README.md", link)] == []


def test_source_paths_in_the_developers_pages_exist():
    pattern = rf"`((?:{SOURCE_FOLDERS})/[a-z0-9_./-]*)`"
    pages = (ROOT / "docs/develop").iterdir()
    paths = [path for page in pages for path in re.findall(pattern, prose(page))]
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in MANUAL if f"({page.relative_to(ROOT)})" not in readme] == []
