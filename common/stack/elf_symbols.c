#include "common/stack/elf_symbols.h"

#include <stdio.h>

#include "common/stack/eh_frame.h"
#include "common/text.h"

// A symbol section and its strings.
struct symbol_source {
    Elf_Data *symbols, *strings;
};

Elf_Scn *elf_section_named(Elf *elf, const char *name, GElf_Shdr *header)
{
    // Not with elf_strptr(), which would load or inflate a table of any size.
    size_t index, size = strlen(name) + 1;
    Elf_Data *names = elf_getshdrstrndx(elf, &index) == 0 ? elf_section_data(elf_getscn(elf, index)) : NULL;
    if (!names || names->d_size < size)
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));) {
        if (gelf_getshdr(section, header) && header->sh_type != SHT_NOBITS && header->sh_name <= names->d_size - size &&
            memcmp((const char *)names->d_buf + header->sh_name, name, size) == 0)
            return section;
    }
    return NULL;
}

Elf_Data *elf_section_data(Elf_Scn *section)
{
    GElf_Shdr header;
    if (!section || !gelf_getshdr(section, &header) || header.sh_size > ELF_MAX_TABLE)
        return NULL;
    Elf_Data *data = elf_getdata(section, NULL);
    return data && data->d_buf ? data : NULL;
}

static bool open_source(Elf *elf, Elf_Scn *section, struct symbol_source *source)
{
    GElf_Shdr header;
    return section && gelf_getshdr(section, &header) && (source->symbols = elf_section_data(section)) &&
           (source->strings = elf_section_data(elf_getscn(elf, header.sh_link)));
}

// Without the version that a name in .symtab may have behind an '@'.
static struct bytes name_of(const struct symbol_source *source, const GElf_Sym *symbol)
{
    const size_t longest = 4096;
    if (symbol->st_name >= source->strings->d_size)
        return (struct bytes){ 0 };
    const char *name = (const char *)source->strings->d_buf + symbol->st_name;
    size_t size = strnlen(name, MIN(source->strings->d_size - symbol->st_name, longest));
    const char *version = memchr(name, '@', size);
    return (struct bytes){ (const uint8_t *)name, version ? (size_t)(version - name) : size };
}

// Functions in assembly often have no size. Their unwind tables may know it.
static uint64_t size_of(const struct unwind_tables *tables, const GElf_Sym *symbol, uint64_t start)
{
    struct fde fde;
    if (!symbol->st_size && eh_frame_find(tables, start, &fde) && fde.start == start)
        return fde.size;
    return symbol->st_size;
}

static bool add_functions(const struct symbol_source *source, const struct unwind_tables *tables,
                          struct symbol_table *table)
{
    GElf_Sym symbol;
    for (int i = 0; table->names.size < ELF_MAX_TABLE && gelf_getsym(source->symbols, i, &symbol); i++) {
        unsigned type = GELF_ST_TYPE(symbol.st_info), binding = GELF_ST_BIND(symbol.st_info);
        if ((type != STT_FUNC && type != STT_GNU_IFUNC) || symbol.st_shndx == SHN_UNDEF)
            continue;
        struct bytes name = name_of(source, &symbol);
        uint64_t start = tables->arch == STACK_ARCH_ARM ? symbol.st_value & ~UINT64_C(1) : symbol.st_value;
        enum symbol_rank rank = binding == STB_GLOBAL ? SYMBOL_GLOBAL
                                : binding == STB_WEAK ? SYMBOL_WEAK
                                                      : SYMBOL_LOCAL;
        if (name.size && !symbol_table_add(table, start, size_of(tables, &symbol, start), name, rank))
            return false;
    }
    return true;
}

static bool read_relocation(Elf_Data *data, int index, GElf_Rela *ret)
{
    GElf_Rel plain;
    if (data->d_type == ELF_T_RELA)
        return gelf_getrela(data, index, ret);
    if (!gelf_getrel(data, index, &plain))
        return false;
    *ret = (GElf_Rela){ .r_offset = plain.r_offset, .r_info = plain.r_info };
    return true;
}

// The PLT has a head and then a stub for each slot of .got.plt, whose first three are the dynamic linker's.
// The relocations are in no useful order, but each names its slot.
static bool add_plt_stubs(Elf *elf, enum stack_arch arch, struct symbol_table *table)
{
    static const struct {
        uint64_t head, stub;
    } layouts[] = { [STACK_ARCH_X86_64] = { 16, 16 }, [STACK_ARCH_ARM64] = { 32, 16 }, [STACK_ARCH_ARM] = { 20, 12 } };
    GElf_Shdr plt, header;
    uint64_t head = 0, stub = layouts[arch].stub;
    if (!elf_section_named(elf, ".plt.sec", &plt)) {
        head = layouts[arch].head;
        if (!elf_section_named(elf, ".plt", &plt))
            return true;
    }
    Elf_Data *data =
        elf_section_data(elf_section_named(elf, arch == STACK_ARCH_ARM ? ".rel.plt" : ".rela.plt", &header));
    struct symbol_source source;
    if (!data || !open_source(elf, elf_getscn(elf, header.sh_link), &source))
        return true;

    GElf_Rela relocation;
    GElf_Sym symbol;
    uint64_t first_slot = UINT64_MAX;
    int count = 0;
    for (; read_relocation(data, count, &relocation); count++)
        first_slot = MIN(first_slot, relocation.r_offset);
    if (plt.sh_size != head + (uint64_t)count * stub)
        return true; // Another layout: no names are better than wrong ones.
    for (int i = 0; table->names.size < ELF_MAX_TABLE && read_relocation(data, i, &relocation); i++) {
        uint64_t slot = (relocation.r_offset - first_slot) / stack_abi_of(arch).word_size;
        if (slot >= (uint64_t)count || !gelf_getsym(source.symbols, (int)GELF_R_SYM(relocation.r_info), &symbol))
            continue;
        struct bytes name = name_of(&source, &symbol);
        if (!name.size)
            continue;
        char text[1024];
        snprintf(text, sizeof text, "%.*s@plt", (int)name.size, (const char *)name.data);
        if (!symbol_table_add(table, plt.sh_addr + head + slot * stub, stub, bytes_of_string(text), SYMBOL_WEAK))
            return false;
    }
    return true;
}

static Elf_Scn *section_of_type(Elf *elf, unsigned type)
{
    GElf_Shdr header;
    Elf_Scn *section = NULL;
    while ((section = elf_nextscn(elf, section)) && (!gelf_getshdr(section, &header) || header.sh_type != type))
        continue;
    return section;
}

bool elf_symbols_read(Elf *elf, const struct unwind_tables *tables, struct symbol_table *table)
{
    static const unsigned types[] = { SHT_SYMTAB, SHT_DYNSYM };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct symbol_source source;
        if (open_source(elf, section_of_type(elf, types[i]), &source) && !add_functions(&source, tables, table))
            return false;
    }
    if (tables->arch != STACK_ARCH_UNKNOWN && !add_plt_stubs(elf, tables->arch, table))
        return false;
    symbol_table_sort(table);
    return true;
}

void elf_each_definition(Elf *elf, bool (*visit)(void *context, const struct elf_definition *definition), void *context)
{
    static const unsigned types[] = { SHT_SYMTAB, SHT_DYNSYM };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct symbol_source source;
        GElf_Sym symbol;
        if (!open_source(elf, section_of_type(elf, types[i]), &source))
            continue;
        for (int index = 0; gelf_getsym(source.symbols, index, &symbol); index++) {
            unsigned type = GELF_ST_TYPE(symbol.st_info);
            struct bytes name = name_of(&source, &symbol);
            if (!name.size || symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS ||
                (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_OBJECT && type != STT_TLS))
                continue;
            char text[4097];
            snprintf(text, sizeof text, "%.*s", (int)name.size, (const char *)name.data);
            if (!visit(context, &(struct elf_definition){ text, symbol.st_value, symbol.st_size, type }))
                return;
        }
    }
}

const char *elf_skip_library(const char *text)
{
    const char *colon = strchr(text, ':');
    return colon && colon[1] != ':' ? colon + 1 : text;
}
