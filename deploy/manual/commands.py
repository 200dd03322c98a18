"""Reads a program's commands and options from its --help, so that nothing lists them a second time."""
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

OPTION_ROW = re.compile(r"[ *] +(--?[a-z-].*?)(?:(?:  +|: )(.*))?")
WORD_ROW = re.compile(r"  ([a-z][a-z0-9-]*) +(\S.*)")
OTHER_ROW = re.compile(r"  (\S.*?)  +(\S.*)")
OPTION = re.compile(r"(?<![\w-])(--?[a-z][a-z0-9-]*)(?: ([A-Z\[][^\s,]*|[a-z0-9-]+(?:\|[a-z0-9-]+)+))?")
WORD_LIST = re.compile(r"(?:[a-z-]+, )*[a-z-]+ or [a-z-]+")


@dataclass
class Row:
    """A term with its description."""
    term: str
    text: str
    indent: int
    is_word: bool = False  # A subcommand, or a value such as a report's kind.


@dataclass
class Option:
    name: str
    value: str  # Its placeholder, or "" if it takes none.
    text: str
    choices: list[str]


@dataclass
class Command:
    path: list[str]
    summary: str
    usage: list[str] = field(default_factory=list)
    body: list[Row | str] = field(default_factory=list)  # A str is a line of prose, perhaps empty.
    options: dict[str, Option] = field(default_factory=dict)
    children: list["Command"] = field(default_factory=list)
    has_own_help: bool = True

    def family(self) -> list["Command"]:
        return [self, *(member for child in self.children for member in child.family())]


def read_body(lines: list[str]) -> list[Row | str]:
    body: list[Row | str] = []
    for line in lines:
        indent = len(line) - len(line.lstrip(" *"))
        last = body[-1] if body else ""
        option, word = OPTION_ROW.fullmatch(line), WORD_ROW.fullmatch(line)
        if isinstance(last, Row) and indent > last.indent + 4 and not (option and option[2]):
            last.text = f"{last.text} {line.strip()}".strip()
        elif row := option or word or OTHER_ROW.fullmatch(line):
            body.append(Row(row[1] + " *" * line.startswith("*"), row[2] or "", indent, row is word))
        else:
            body.append(line)
    return body


def add_options(options: dict[str, Option], term: str, text: str) -> None:
    found = OPTION.findall(term)
    for index, (name, value) in enumerate(found):
        if not value and text and len(name) == 2 and index + 1 < len(found):  # As in "-o, --out FILE".
            value = found[index + 1][1]
        if not text and value.startswith("["):  # In a usage line, the next optional part.
            value = ""
        listed = re.sub(r" \(.*?\)", "", text)
        choices = (value.split("|") if value.islower() else
                   re.split(", | or ", listed) if value and WORD_LIST.fullmatch(listed) else [])
        options.setdefault(name, Option(name, value, text, choices))


def parse(path: list[str], summary: str, text: str) -> Command:
    usage, _, rest = text.removeprefix("usage:").partition("\n\n")
    command = Command(path, summary, [line.strip() for line in usage.splitlines()], read_body(rest.splitlines()))
    add_options(command.options, "--help", "describe this command")
    owner, values_of = command, None
    for item in command.body:
        if isinstance(item, str):
            # "FORMAT is one of:" lists the values of an option, if one has that placeholder.
            heading = re.fullmatch(r"([A-Z]+) is one of:", item)
            owner, values_of = command, heading and re.search(rf"(--[a-z-]+) {heading[1]}\b", usage)
        elif item.is_word and values_of:
            add_options(command.options, values_of[0], "")
            command.options[values_of[1]].choices.append(item.term)
        elif item.is_word:
            owner = Command([*path, item.term], item.text, has_own_help=False)
            command.children.append(owner)
        else:
            add_options((owner if item.indent > 8 else command).options, item.term, item.text)
    add_options(command.options, usage, "")
    for child in command.children:
        child.options = {**command.options, **child.options}
    return command


def read(program: Path, summary: str, words: tuple[str, ...] = (), parents_help: str = "") -> Command | None:
    """None if these words have no help of their own."""
    text = subprocess.run([program, *words, "--help"], stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
    if not text.startswith("usage:") or text == parents_help:
        return None
    command = parse([program.name, *words], summary, text)
    command.children = [read(program, child.summary, (*words, child.path[-1]), text) or child
                        for child in command.children]
    return command
