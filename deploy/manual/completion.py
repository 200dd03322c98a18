"""A program's commands as completion for bash and zsh."""
import re
import shlex

from commands import Command, Option


def kind_of(option: Option) -> str:
    """What completes its value: "choices", "folders", "files" or "nothing"."""
    if option.choices:
        return "choices"
    if re.search("FILE|OUT|PATH|BUNDLE|QUERIES", option.value):
        return "files"
    return "folders" if re.search("DIR|FOLDER|RUN", option.value) else "nothing"


def bash_case(command: Command) -> str:
    replies = {"folders": "values=-d", "files": "values=-f", "nothing": "return"}
    lines = [f"    {shlex.quote(' '.join(command.path))})",
             f"        words='{' '.join(child.path[-1] for child in command.children)}'",
             f"        options='{' '.join(name for name in command.options if name.startswith('--'))}'",
             "        case $previous in"]
    lines += [f"        {option.name}) " + replies.get(kind_of(option), f"words='{' '.join(option.choices)}'") + " ;;"
              for option in command.options.values() if option.value]
    return "\n".join([*lines, "        esac ;;"])


def bash(program: Command) -> str:
    name, family = program.path[0], program.family()
    return f"""\
_{name}() {{
    local current=${{COMP_WORDS[COMP_CWORD]}} previous=${{COMP_WORDS[COMP_CWORD - 1]}} command={name}
    local words options values index
    COMPREPLY=()
    [[ $previous != = ]] || previous=${{COMP_WORDS[COMP_CWORD - 2]}}
    [[ $current != = ]] || current=
    for ((index = 1; index < COMP_CWORD; index++)); do
        case "$command ${{COMP_WORDS[index]}}" in
        *' --') if declare -F _command_offset >/dev/null; then _command_offset $((index + 1)); fi; return ;;
        {' | '.join(shlex.quote(' '.join(member.path)) for member in family)}) command+=" ${{COMP_WORDS[index]}}" ;;
        esac
    done
    case $command in
{chr(10).join(map(bash_case, family))}
    esac
    [[ $current != -* ]] || words=$options
    if [[ $words && ! $values ]]; then
        mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
    else
        compopt -o filenames 2>/dev/null
        mapfile -t COMPREPLY < <(compgen "${{values:--f}}" -- "$current")
    fi
}}
complete -F _{name} {name}
"""


def zsh_option(option: Option) -> str:
    text = re.sub(r"([\\\[\]:])", r"\\\1", option.text)
    if not option.value:
        return shlex.quote(f"*{option.name}[{text}]")
    actions = {"choices": f"({' '.join(option.choices)})", "folders": "_files -/", "files": "_files", "nothing": " "}
    joint = "=" if option.name.startswith("--") else "+"
    return shlex.quote(f"*{option.name}{joint}[{text}]:{option.value.replace(':', ' ')}:{actions[kind_of(option)]}")


def zsh_function(command: Command) -> str:
    name = "_" + "_".join(command.path)
    options = " \\\n        ".join(map(zsh_option, command.options.values()))
    if not command.children:
        return f"{name}() {{\n    _arguments -S {options} '*:file:_files'\n}}\n"
    words = " ".join(shlex.quote(f"{child.path[-1]}:{child.summary}") for child in command.children)
    return f"""\
{name}() {{
    local state line commands=({words})
    _arguments -S {options} '1: :{{_describe command commands}}' '*:: :->rest' && return
    [[ $state == rest ]] && (( $+functions[{name}_$line[1]] )) && {name}_$line[1]
}}
"""


def zsh(program: Command) -> str:
    name = program.path[0]
    return f"#compdef {name}\n\n" + "\n".join(map(zsh_function, program.family())) + f'\n_{name} "$@"\n'
