"""Reads the README and the pages of docs/: their links, anchors and command lines."""
import re
import shlex
from itertools import takewhile

from .programs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
HERE_DOCUMENT = re.compile(r"<<'(\w+)'\n.*?^\1$", re.M | re.S)


def blocks(page):
    """The language and the text of each."""
    return FENCED.findall(page.read_text())


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """The relative ones, as a path and an anchor, which may be empty."""
    for target in re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def lines(script):
    """Each with its words. A backslash or an open quote joins the next to it."""
    line = ""
    for part in HERE_DOCUMENT.sub("", script).replace("\\\n", "").splitlines():
        line += part
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            line += "\n"
            continue
        if words:
            yield line, words
        line = ""
    assert not line, f"a quote is not closed: {line}"


def invocations(page):
    """The words of each use of sonde or sonded in a block of sh, also in a pipeline or as another's command."""
    for script in (text for language, text in blocks(page) if language == "sh"):
        for _, words in lines(script):
            for at, word in enumerate(words):
                is_command = at == 0 or re.fullmatch(r"sudo|do|--|[|&;(]+|[A-Z_]+=.*", words[at - 1])
                if word in ("sonde", "sonded") and is_command:
                    yield list(takewhile(lambda word: not re.fullmatch(r"[|&;<>()]+", word), words[at:]))
