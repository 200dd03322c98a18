"""A command as a man page."""
import re

from commands import Command, Row

EXIT_STATUSES = ["Done.", "Failed.", "Bad usage.", "A check or comparison found a violation.", "It could not decide.",
                 "The launched command failed; its trace is kept."]


def escape(text: str) -> str:
    return "\\&" + text.replace("\\", "\\e").replace("-", "\\-").replace("'", "\\(aq")


def styled(text: str) -> str:
    """What is typed as it stands is bold, and placeholders are italic."""
    pieces = re.split(r"([A-Z][A-Z_]*|[a-z-][a-z0-9-]*)", text)
    return "".join(f"\\f{'I' if piece.isupper() else 'B'}{escape(piece)}\\fR" if index % 2 else escape(piece)
                   for index, piece in enumerate(pieces) if piece)


def name_of(command: Command) -> str:
    return "-".join(command.path)


def describe(item: Row | str) -> list[str]:
    if isinstance(item, Row):
        lines = [".TP", styled(item.term), escape(item.text)]
        return [".RS", *lines, ".RE"] if item.indent > 8 else lines
    if item.startswith(" "):
        return [".nf", escape(item), ".fi"]
    return [escape(item) if item else ".PP"]


def page(command: Command, section: int, version: str, see_also: list[str]) -> str:
    lines = [f'.TH {name_of(command).upper()} {section} "" "Sonde {version}" "Sonde Manual"', ".nh", ".ad l",
             ".SH NAME", f"{name_of(command)} \\- {command.summary[0].lower()}{command.summary[1:]}", ".SH SYNOPSIS"]
    for usage in command.usage:
        lines += [styled(usage), ".br"]
    lines.append(".SH DESCRIPTION")
    for before, item in zip([None, *command.body], command.body):
        if isinstance(before, Row) and isinstance(item, str) and item:
            lines.append(".PP")
        lines += describe(item)
    if command.path == ["sonde"]:
        lines.append(".SH EXIT STATUS")
        for status, meaning in enumerate(EXIT_STATUSES):
            lines += describe(Row(str(status), meaning, 0))
    lines += [".SH SEE ALSO", escape(", ".join(see_also))]
    return "\n".join(lines) + "\n"
