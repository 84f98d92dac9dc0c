"""The docs' links lead somewhere, and the files that the docs and the source name exist."""

import re
from urllib.parse import unquote

import pytest

from meadow import formats
from meadow.protocol.records import PROTOCOL
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
SOURCE_FOLDERS = ("app", "fleet", "benchmarks", "examples", "tests", "docker", "locks", ".ci", ".github")
# A page may name a file from its package, as in `rounds/loop.py` or `meadow/flower/`.
PATH_BASES = (ROOT, ROOT / "app", ROOT / "app/meadow", ROOT / "fleet")
TEXT_SUFFIXES = ("", ".py", ".js", ".html", ".template", ".yaml", ".yml")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    """Return the page's text without its code blocks."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Return the anchors that GitHub gives the page's headings. A repeated heading gets a number."""
    headings = re.findall(r"^#+ +(.*)", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]|(?<=\])\(.*?\)", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{n}" if (n := slugs[:place].count(slug)) else slug for place, slug in enumerate(slugs)}


def broken_links(page):
    def resolves(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or target.suffix != ".md" or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)[^)]*\)", re.sub(r"`[^`]*`", "", prose(page)))
    return [link for link in links if not re.match(r"[a-z]+:", link) and not resolves(link)]


def is_source_path(word):
    """Tell the repository's paths from others, such as `runs/`, `data/cam` or a user's `task.py`."""
    if not re.fullmatch(r"[\w.*-]+/[\w./*-]*", word) or re.search(r"\b(NAME|FLEET)\b", word):
        return False
    return word.endswith(".py") or word.split("/")[0] in (*SOURCE_FOLDERS, "meadow", "docs")


def missing_paths(page):
    words = [word.partition("::")[0] for span in re.findall(r"`([^`]+)`", prose(page)) for word in span.split()]
    return [word for word in words if is_source_path(word) and not any(any(base.glob(word)) for base in PATH_BASES)]


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    assert broken_links(page) == []


@each_page
def test_every_source_path_that_a_page_names_exists(page):
    assert missing_paths(page) == []


def test_every_page_that_the_source_mentions_exists():
    files = [file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*")]
    files += [*ROOT.glob("Dockerfile*"), ROOT / "Makefile", ROOT / "compose.yaml", ROOT / "pyproject.toml"]
    mentions = {
        (str(file.relative_to(ROOT)), page)
        for file in files
        if file.is_file() and (file.suffix in TEXT_SUFFIXES or file.parent == ROOT)
        for page in re.findall(r"\bdocs/[\w-]+\.md", file.read_text("utf-8", "replace"))
    }
    assert mentions
    assert sorted((file, page) for file, page in mentions if not (ROOT / page).exists()) == []


def test_the_stability_page_gives_the_current_versions():
    text = prose(ROOT / "docs/stability.md")
    listed = {name: int(version) for name, version in re.findall(r"^\| `([A-Z_]+)` \|.*\| (\d+) \|$", text, re.M)}
    assert listed == {name: version for name, version in vars(formats).items() if name.isupper()}
    assert f"protocol {PROTOCOL}." in text


def test_the_checks_find_what_is_broken(tmp_path):
    (tmp_path / "other.md").write_text("# The `fleet` command's port\n## Twice\n## Twice\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n[a](#top) [b](other.md#the-fleet-commands-port) [c](other.md#twice-1) [d](https://example.org/x)\n"
        "[e](#bottom) [`f`](lost.md) [g](other.md#comment)\n"
        "`pytest tests/test_docs.py` `meadow/flower/` `locks/*.txt` `task.py` `runs/` `tests/lost/` `rounds/lost.py`\n"
    )
    assert broken_links(page) == ["#bottom", "lost.md", "other.md#comment"]
    assert missing_paths(page) == ["tests/lost/", "rounds/lost.py"]


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/README.md").read_text()))
    assert {page.name for page in ROOT.glob("docs/*.md")} - listed == {"README.md"}
