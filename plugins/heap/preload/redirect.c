// Two things are changed. The allocator's own symbol table comes to give the hooks' addresses, which serves whatever is
// bound later: lazy calls, libraries yet to be loaded, and dlsym(). Then each reference that is bound already is
// rewritten. Neither is undone, as the hooks only forward while no session wants them.
#include "plugins/heap/preload/redirect.h"

#include <errno.h>
#include <link.h>
#include <linux/futex.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "plugins/agent/runtime/agent.h"
#include "plugins/heap/preload/hooks.h"

__attribute__((visibility("default"))) int sonde_heap_redirect_result;

#if defined(__x86_64__) || defined(__aarch64__)

struct relocations {
    const Elf64_Rela *items;
    size_t size; // In bytes.
};

struct module {
    const struct dl_phdr_info *info;
    Elf64_Sym *symbols;
    size_t symbol_count;
    const char *names;
    struct relocations data, calls;
};

static const struct heap_hook *const hook_tables[] = { heap_c_hooks, heap_cxx_hooks };

static const struct heap_hook *hook_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(hook_tables); i++)
        for (const struct heap_hook *hook = hook_tables[i]; hook->symbol; hook++)
            if (hook->symbol[0] == name[0] && strcmp(hook->symbol, name) == 0)
                return hook;
    return NULL;
}

// The table does not say: the last symbol ends the chain of the highest bucket.
static size_t count_gnu_symbols(const uint32_t *table)
{
    uint32_t bucket_count = table[0], first = table[1], last = 0;
    const uint32_t *buckets = table + 4 + (size_t)table[2] * 2, *chains = buckets + bucket_count;
    for (uint32_t i = 0; i < bucket_count; i++)
        last = MAX(last, buckets[i]);
    if (last < first)
        return first;
    while (!(chains[last - first] & 1))
        last++;
    return last + 1;
}

// NOLINTBEGIN(performance-no-int-to-ptr): the loader's tables hold addresses as numbers.
static const Elf64_Phdr *segment_around(const struct dl_phdr_info *info, uint32_t type, uintptr_t address)
{
    for (const Elf64_Phdr *segment = info->dlpi_phdr; segment < info->dlpi_phdr + info->dlpi_phnum; segment++)
        if (segment->p_type == type && (!address || address - info->dlpi_addr - segment->p_vaddr < segment->p_memsz))
            return segment;
    return NULL;
}

static struct module module_read(const struct dl_phdr_info *info)
{
    struct module module = { info };
    const Elf64_Phdr *segment = segment_around(info, PT_DYNAMIC, 0);
    for (const Elf64_Dyn *entry = segment ? (void *)(info->dlpi_addr + segment->p_vaddr) : NULL; entry && entry->d_tag;
         entry++) {
        // glibc relocates these in place; musl and the vDSO do not.
        uintptr_t value = entry->d_un.d_val;
        void *pointer = (void *)(value < info->dlpi_addr ? value + info->dlpi_addr : value);
        if (entry->d_tag == DT_SYMTAB)
            module.symbols = pointer;
        else if (entry->d_tag == DT_STRTAB)
            module.names = pointer;
        else if (entry->d_tag == DT_HASH || entry->d_tag == DT_GNU_HASH)
            module.symbol_count = entry->d_tag == DT_HASH ? ((const uint32_t *)pointer)[1] : count_gnu_symbols(pointer);
        else if (entry->d_tag == DT_RELA || entry->d_tag == DT_JMPREL)
            (entry->d_tag == DT_RELA ? &module.data : &module.calls)->items = pointer;
        else if (entry->d_tag == DT_RELASZ || entry->d_tag == DT_PLTRELSZ)
            (entry->d_tag == DT_RELASZ ? &module.data : &module.calls)->size = value;
    }
    return module.symbols && module.names ? module : (struct module){ info };
}

static int protection_of(const struct dl_phdr_info *info, uintptr_t address, uintptr_t page_size)
{
    const Elf64_Phdr *segment = segment_around(info, PT_LOAD, address);
    const Elf64_Phdr *relro = segment_around(info, PT_GNU_RELRO, address);
    // The loader leaves a page writable that RELRO ends in.
    if (!segment || (relro && (address | (page_size - 1)) < info->dlpi_addr + relro->p_vaddr + relro->p_memsz))
        return PROT_READ;
    return PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) | (segment->p_flags & PF_X ? PROT_EXEC : 0);
}

// Has the kernel OR it with 0. The headers do not tell: on arm64, musl leaves its own RELRO open and allocates from it.
static bool is_writable(void *word)
{
    uint32_t unused = 0;
    int saved_errno = errno;
    long result = syscall(SYS_futex, &unused, FUTEX_WAKE_OP_PRIVATE, 0, 0, word, FUTEX_OP(FUTEX_OP_OR, 0, 0, 0));
    errno = saved_errno;
    return result >= 0;
}

// Other threads read the word meanwhile, and may use either value.
static void replace_word(const struct module *module, uint64_t *word, uint64_t old, uint64_t new)
{
    uintptr_t page_size = (uintptr_t)getpagesize();
    void *page = (void *)((uintptr_t)word & -page_size);
    int protection = is_writable(word) ? PROT_WRITE : protection_of(module->info, (uintptr_t)word, page_size);
    if (!(protection & PROT_WRITE) && mprotect(page, page_size, protection | PROT_WRITE) != 0) {
        sonde_heap_redirect_result = errno;
        return;
    }
    __atomic_compare_exchange_n(word, &old, new, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
    if (!(protection & PROT_WRITE))
        mprotect(page, page_size, protection);
}

static bool is_ours(const struct dl_phdr_info *info)
{
    return segment_around(info, PT_LOAD, (uintptr_t)hook_tables);
}

// NULL unless the symbol defines a function.
static const char *function_name(const struct module *module, const Elf64_Sym *symbol)
{
    return symbol->st_shndx != SHN_UNDEF && ELF64_ST_TYPE(symbol->st_info) == STT_FUNC ? module->names + symbol->st_name
                                                                                       : NULL;
}

// Gives 1 if the C library comes before this one, and -1 if this one was preloaded.
static int compare_with_libc(struct dl_phdr_info *info, size_t size, void *context)
{
    struct module module = module_read(info);
    for (size_t i = 0; i < module.symbol_count; i++) {
        const char *name = function_name(&module, &module.symbols[i]);
        if (name && strcmp(name, "__libc_start_main") == 0)
            return 1;
    }
    return is_ours(info) ? -1 : 0;
}

// Modules come in the order of the loader's search, so the first definition is the one in use.
static int find_originals(struct dl_phdr_info *info, size_t size, void *context)
{
    struct module module = module_read(info);
    for (size_t i = 0; i < module.symbol_count && !is_ours(info); i++) {
        const char *name = function_name(&module, &module.symbols[i]);
        const struct heap_hook *hook = name ? hook_named(name) : NULL;
        if (hook && !*hook->original)
            *hook->original = (void *)(info->dlpi_addr + module.symbols[i].st_value);
    }
    return 0;
}

static int redirect_definitions(struct dl_phdr_info *info, size_t size, void *context)
{
    struct module module = module_read(info);
    for (size_t i = 0; i < module.symbol_count; i++) {
        Elf64_Sym *symbol = &module.symbols[i];
        const char *name = function_name(&module, symbol);
        const struct heap_hook *hook = name ? hook_named(name) : NULL;
        if (hook && info->dlpi_addr + symbol->st_value == (uintptr_t)*hook->original)
            replace_word(&module, &symbol->st_value, symbol->st_value, (uintptr_t)hook->replacement - info->dlpi_addr);
    }
    return 0;
}

static void redirect_slots(const struct module *module, struct relocations relocations)
{
    for (size_t i = 0; relocations.items && i < relocations.size / sizeof *relocations.items; i++) {
        size_t index = ELF64_R_SYM(relocations.items[i].r_info);
        uintptr_t slot = module->info->dlpi_addr + relocations.items[i].r_offset;
        const struct heap_hook *hook = index ? hook_named(module->names + module->symbols[index].st_name) : NULL;
        if (hook && *hook->original && slot % sizeof(void *) == 0 && *(void **)slot == *hook->original)
            replace_word(module, (uint64_t *)slot, (uintptr_t)*hook->original, (uintptr_t)hook->replacement);
    }
}
// NOLINTEND(performance-no-int-to-ptr)

static int redirect_references(struct dl_phdr_info *info, size_t size, void *context)
{
    struct module module = module_read(info);
    if (!is_ours(info)) {
        redirect_slots(&module, module.data);
        redirect_slots(&module, module.calls);
    }
    return 0;
}

// As a constructor it is done with the dlopen() that runs it, whatever becomes of sonded.
__attribute__((constructor(101))) static void redirect(void)
{
    if (dl_iterate_phdr(compare_with_libc, NULL) <= 0)
        return;
    dl_iterate_phdr(find_originals, NULL);
    agent_start_dormant(AGENT_HEAP);
    dl_iterate_phdr(redirect_definitions, NULL);
    dl_iterate_phdr(redirect_references, NULL);
}

#endif
