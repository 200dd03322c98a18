"""What public headers declare, as the compiler sees it. Nothing here depends on the processor."""
import collections
import re
import subprocess

Entry = collections.namedtuple("Entry", "tag values children")

# Users step through rows of these, so they cannot grow, like any struct that is held by value.
FIXED_SIZE = {"struct sonde_option", "struct sonde_output_chunk", "struct sonde_setting"}
KINDS = {"structure_type": "struct", "union_type": "union", "enumeration_type": "enum"}


def read_dwarf(path):
    """Entries by their offset."""
    entries, parents = {}, {}
    dump = subprocess.check_output(["readelf", "--debug-dump=info", path], text=True)
    for line in dump.splitlines():
        if head := re.match(r" <(\d+)><(\w+)>: .*\(DW_TAG_(\w+)\)", line):
            depth = int(head[1])
            entry = parents[depth] = entries[int(head[2], 16)] = Entry(head[3], {}, [])
            if depth:
                parents[depth - 1].children.append(entry)
        elif value := re.match(r" +<\w+> +DW_AT_(\w+) *: (?:\(.*?\): )?(.*)", line):
            entry.values[value[1]] = value[2].strip()
    return entries


class Types:
    def __init__(self, path):
        self.entries = read_dwarf(path)
        self.held_by_value = set(FIXED_SIZE)

    def type_of(self, entry):
        return self.entries[int(entry.values["type"].strip("<>"), 16)] if "type" in entry.values else None

    def spell(self, entry, behind_pointer=False):
        """The type of `entry`, without `const`, which changes no call."""
        type_ = self.type_of(entry)
        if not type_:
            return "void"
        name = type_.values.get("name", "")
        if type_.tag == "pointer_type":
            return self.spell(type_, True) + "*"
        if type_.tag == "array_type":
            bounds = (child.values.get("upper_bound") for child in type_.children)
            return self.spell(type_) + "".join(f"[{int(bound, 0) + 1 if bound else ''}]" for bound in bounds)
        if type_.tag == "subroutine_type":
            parameters = (self.spell(child) if child.values else "..." for child in type_.children)
            return f"({', '.join(parameters)} -> {self.spell(type_)})"
        if type_.tag in KINDS and not name:
            return f"{KINDS[type_.tag]} {{{'; '.join(self.members(type_))}}}"
        if type_.tag in KINDS:
            if not behind_pointer:
                self.held_by_value.add(f"{KINDS[type_.tag]} {name}")
            return f"{KINDS[type_.tag]} {name}"
        # How a va_list is passed differs between processors.
        return name if name and not name.startswith("sonde_") else self.spell(type_, behind_pointer)

    def members(self, type_):
        return [f"{member.values.get('name', '')}: {self.spell(member)}"
                + (f", {member.values['bit_size']} bits" if "bit_size" in member.values else "")
                for member in type_.children if member.tag == "member"]

    def facts(self):
        sizes = {}
        for entry in self.entries.values():
            name = entry.values.get("name", "")
            if entry.tag == "enumerator" and name.startswith("SONDE_"):
                yield f"constant {name} = {int(entry.values['const_value'], 0)}"
            elif entry.tag == "variable" and name.startswith("to_"):
                declared = re.sub(r"struct (__va_list_tag\*|__va_list)|\bva_list", "va_list", self.spell(entry))
                yield f"declaration {name.removeprefix('to_')}: {declared.removesuffix('*')}"
            elif entry.tag in ("structure_type", "union_type") and name.startswith("sonde_") and entry.children:
                whole, members = f"{KINDS[entry.tag]} {name}", self.members(entry)
                sizes[whole] = len(members)
                yield from (f"{whole} member {index:02} {member}" for index, member in enumerate(members))
        yield from (f"{whole} has {count} members" for whole, count in sizes.items() if whole in self.held_by_value)


def facts(folders, symbols, scratch):
    """Of the headers in these include folders: macros, constants, structs, and the types of those `symbols`."""
    headers = sorted(header for folder in folders for header in folder.glob("sonde/*.h"))
    yield from (f"header sonde/{header.name}" for header in headers)
    source, compiled = scratch / "headers.c", scratch / "headers.o"
    source.write_text("".join(f"#include <sonde/{header.name}>\n" for header in headers))
    gcc = ["gcc", "-std=gnu11", *(f"-I{folder}" for folder in folders), source]
    text = subprocess.check_output([*gcc, "-E", "-dD", "-P"], text=True)
    for name, parameters, value in re.findall(r"^#define (SONDE_\w+)(\(.*?\))? ?(.*)", text, re.M):
        if re.fullmatch(r'\d+|".*"|UINT\d+_MAX', value) and not parameters:
            yield f"constant {name} = {value}"
        elif not name.endswith(("_", "_H")):
            yield f"macro {name}" + (f" takes {parameters.count(',') + 1}" if parameters else "")
    with source.open("a") as out:
        out.writelines(f"__typeof__({name}) *to_{name};\n" for name in symbols & set(re.findall(r"\w+", text)))
    subprocess.run([*gcc, "-c", "-g", "-fno-eliminate-unused-debug-types", "-o", compiled], check=True)
    yield from Types(compiled).facts()
