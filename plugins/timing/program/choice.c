#include "plugins/timing/program/choice.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "common/hash.h"
#include "plugins/agent/runtime/agent.h"
#include "plugins/timing/program/pattern.h"

// The rules, for one module.
struct rules {
    const char *first, *end;
    bool has_includes;
    const char *path;
};

// Exceptions that some thread has worked out, in a list that only grows. Sessions with the same rules share them.
struct known {
    struct known *next;
    uint64_t key;
    uint8_t bits[];
};

static struct known *_Atomic all_known;

static bool module_matches(const char *pattern, const char *path)
{
    const char *slash = strrchr(path, '/');
    return pattern_matches(pattern, slash && !strchr(pattern, '/') ? slash + 1 : path);
}

static const char *after(const char *string)
{
    return string + strlen(string) + 1;
}

// A function without a name is "".
static bool is_chosen(const struct rules *rules, const char *symbol)
{
    char plain[256];
    bool has_plain = pattern_plain_name(symbol, plain, sizeof plain), included = !rules->has_includes;
    for (const char *rule = rules->first; rule < rules->end; rule = after(after(rule))) {
        const char *pattern = after(rule);
        if (!(pattern_matches(pattern, symbol) || (has_plain && pattern_matches(pattern, plain))) ||
            !module_matches(rule + 1, rules->path))
            continue;
        if (*rule == '-')
            return false;
        included = true;
    }
    return included;
}

static bool needs_names(const struct rules *rules)
{
    for (const char *rule = rules->first; rule < rules->end; rule = after(after(rule)))
        if (strcmp(after(rule), "*") != 0 && module_matches(rule + 1, rules->path))
            return true;
    return false;
}

static struct bytes part_of(struct bytes file, uint64_t offset, uint64_t size)
{
    bool fits = offset <= file.size && size <= file.size - offset;
    return fits ? (struct bytes){ file.data + offset, (size_t)size } : (struct bytes){ 0 };
}

static void mark_symbols(const struct rules *rules, struct bytes table, struct bytes names, uint64_t start,
                         size_t code_size, uint8_t *bits)
{
    if (!names.size || names.data[names.size - 1])
        return;
    bool by_default = is_chosen(rules, "");
    for (size_t at = 0; at + sizeof(ElfW(Sym)) <= table.size; at += sizeof(ElfW(Sym))) {
        ElfW(Sym) symbol;
        memcpy(&symbol, table.data + at, sizeof symbol);
        uint64_t offset = symbol.st_value - start;
        if (ELF32_ST_TYPE(symbol.st_info) == STT_FUNC && offset < code_size && symbol.st_name < names.size &&
            is_chosen(rules, (const char *)names.data + symbol.st_name) != by_default)
            bits[offset / 8] |= 1 << offset % 8;
    }
}

static void mark_file(const struct rules *rules, struct bytes file, uint64_t start, size_t code_size, uint8_t *bits)
{
    const ElfW(Ehdr) *header = (const void *)file.data;
    struct bytes table = part_of(file, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)));
    const ElfW(Shdr) *sections = (const void *)table.data;
    size_t count = header->e_shoff % sizeof(ElfW(Addr)) ? 0 : table.size / sizeof *sections;
    for (size_t i = 0; i < count; i++) {
        const ElfW(Shdr) *symbols = &sections[i];
        if ((symbols->sh_type != SHT_SYMTAB && symbols->sh_type != SHT_DYNSYM) || symbols->sh_link >= count)
            continue;
        const ElfW(Shdr) *names = &sections[symbols->sh_link];
        mark_symbols(rules, part_of(file, symbols->sh_offset, symbols->sh_size),
                     part_of(file, names->sh_offset, names->sh_size), start, code_size, bits);
    }
}

static struct known *work_out(const struct rules *rules, const char *path, uint64_t start, size_t code_size)
{
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0 || (size_t)status.st_size < sizeof(ElfW(Ehdr)))
        return NULL;
    uint8_t *file = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (file == MAP_FAILED)
        return NULL;
    struct known *known = agent_map(NULL, sizeof *known + code_size / 8 + 1, -1, 0);
    if (known)
        mark_file(rules, (struct bytes){ file, (size_t)status.st_size }, start, code_size, known->bits);
    munmap(file, (size_t)status.st_size);
    return known;
}

static uint64_t add_to_key(uint64_t key, const void *data, size_t size)
{
    for (size_t i = 0; i < size; i++)
        key = hash_mix(key + ((const uint8_t *)data)[i] + 1);
    return key;
}

struct choice choice_make(struct bytes settings, const struct call_module *module, const char *path, size_t code_size)
{
    if (settings.size <= sizeof(struct calls_settings))
        return (struct choice){ .by_default = true };
    const struct calls_settings *given = (const void *)settings.data;
    struct rules rules = { given->rules, (const char *)settings.data + settings.size, given->has_includes,
                           module->path };
    struct choice choice = { is_chosen(&rules, "") };
    if (!needs_names(&rules))
        return choice;

    uint64_t key = add_to_key(code_size, rules.first, (size_t)(rules.end - rules.first));
    key = add_to_key(key, module, sizeof *module);
    struct known *known = all_known;
    while (known && known->key != key)
        known = known->next;
    if (!known && (known = work_out(&rules, path, module->start, code_size))) {
        known->key = key;
        while (!atomic_compare_exchange_weak(&all_known, &known->next, known))
            ;
    }
    choice.exceptions = known ? known->bits : NULL;
    return choice;
}
