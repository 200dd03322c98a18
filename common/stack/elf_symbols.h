// Collects the names of an ELF file's functions.
#pragma once

#include <gelf.h>

#include "common/stack/rule.h"
#include "common/stack/symbols.h"

// No table of a real program is larger, and a hostile file gets no more memory for one.
#define ELF_MAX_TABLE (256 * MIB)

// Finds the first section with this name. NULL if there is none, or it has no bytes in the file.
Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *header);

// NULL if it is damaged or too large.
Elf_Data *elf_section_data(Elf_Scn *section);

// Fills and sorts `table`. False when memory runs out.
bool elf_symbols_read(Elf *elf, const struct unwind_tables *tables, struct symbol_table *table);
