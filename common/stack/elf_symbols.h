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

// A function or a variable that a file defines.
struct elf_definition {
    const char *name; // Valid during the visit.
    uint64_t address, size;
    unsigned type; // STT_FUNC, STT_GNU_IFUNC, STT_OBJECT or STT_TLS.
};

// Visits those of .symtab and then of .dynsym, so some come twice, until `visit` gives false.
void elf_each_definition(Elf *elf, bool (*visit)(void *context, const struct elf_definition *definition),
                         void *context);

// The SYMBOL of "[LIB:]SYMBOL", where "::" belongs to the symbol.
const char *elf_skip_library(const char *text);

// Fills and sorts `table`. False when memory runs out.
bool elf_symbols_read(Elf *elf, const struct unwind_tables *tables, struct symbol_table *table);
