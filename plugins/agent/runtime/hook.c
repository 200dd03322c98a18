#include "plugins/agent/runtime/hook.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#include "plugins/agent/runtime/internal.h"

typedef void *dlsym_fn(void *handle, const char *name);

#ifdef __GLIBC__
// The next in line may be another library's hook. A version leads past those, to glibc's own.
static __attribute__((noinline)) dlsym_fn *next_dlsym(void)
{
    static const char *const versions[] = { "GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17",
                                            "GLIBC_2.4",  "GLIBC_2.27",  "GLIBC_2.0" };
    static dlsym_fn *_Atomic next;
    for (size_t i = 0; !next && i < COUNT_OF(versions); i++) {
        dlsym_fn *own = (dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
        if (own)
            next = (dlsym_fn *)own(RTLD_NEXT, "dlsym");
    }
    return next;
}
#else
static dlsym_fn *next_dlsym(void)
{
    return dlsym;
}
#endif

// RTLD_NEXT counts from the caller, so this must not become a jump.
static void *look_up(void *handle, const char *name)
{
    void *volatile found = next_dlsym()(handle, name);
    return found;
}

// NULL for the main program, whose handle would lead to the hooks.
static void *open_module(const void *address, int flags)
{
    Dl_info info;
    return dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD | flags) : NULL;
}

// In the module and in what it depends on.
static void *look_up_in(void *module, const char *name)
{
    void *found = module ? look_up(module, name) : NULL;
    if (module)
        dlclose(module);
    dlerror();
    return found;
}

void *hook_sibling(const void *neighbour, const char *name)
{
    KEEP_ERRNO;
    return look_up_in(open_module(neighbour, 0), name);
}

// HOOK_ENTRIES if all are taken. An entry lasts for ever, so its library has to.
static size_t entry_for(struct hook *hook, void *real)
{
    for (size_t i = 0; i < HOOK_ENTRIES; i++) {
        void *present = NULL;
        if (atomic_compare_exchange_strong(&hook->reals[i], &present, real)) {
            open_module(real, RTLD_NODELETE);
            dlerror();
            return i;
        }
        if (present == real)
            return i;
    }
    return HOOK_ENTRIES;
}

#ifdef __GLIBC__
// Two builds of a library can differ in their symbols' versions alone, as libcurl's for OpenSSL and GnuTLS do.
static bool needs_version_of(const void *caller, const char *name, const void *function)
{
    Dl_info info;
    struct link_map *module;
    const char *strings = NULL, *need = NULL;
    if (!dladdr1(caller, &info, (void **)&module, RTLD_DL_LINKMAP))
        return false;
    for (const ElfW(Dyn) *entry = module->l_ld; entry->d_tag; entry++) {
        // The loader relocates some of these in place.
        uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < module->l_addr ? module->l_addr : 0);
        if (entry->d_tag == DT_STRTAB || entry->d_tag == DT_VERNEED)
            *(entry->d_tag == DT_STRTAB ? &strings : &need) =
                (const char *)address; // NOLINT(performance-no-int-to-ptr)
    }
    while (need && strings) {
        const ElfW(Verneed) *file = (const void *)need;
        const ElfW(Vernaux) *version = (const void *)(need + file->vn_aux);
        for (size_t i = 0; i < file->vn_cnt; i++, version = (const void *)((const char *)version + version->vna_next))
            if (dlvsym(RTLD_NEXT, name, strings + version->vna_name) == function)
                return true;
        need = file->vn_next ? need + file->vn_next : NULL;
    }
    return false;
}

// Whether the loader would have bound the caller to `global`, although its own dependencies have another.
static bool binds_globally(const void *caller, const char *name, const void *global, const void *local)
{
    Dl_info from, in;
    if (dladdr(caller, &from) && dladdr(local, &in) && from.dli_fbase == in.dli_fbase)
        return false;
    // Only a symbol without a version matches one that does not exist.
    return dlvsym(RTLD_NEXT, name, "SONDE_NONE") == global || needs_version_of(caller, name, global);
}
#else
static bool binds_globally(const void *caller, const char *name, const void *global, const void *local)
{
    return true;
}
#endif

struct module_search {
    size_t skipped;
    const void *inside;
};

static int find_module(struct dl_phdr_info *info, size_t size, void *context)
{
    struct module_search *search = context;
    search->inside = info->dlpi_phdr;
    return search->skipped-- == 0;
}

// A call at the end of a function is a jump, and then the return address is in some other module.
static void *find_anywhere(const struct hook *hook)
{
    for (size_t i = 0;; i++) {
        // One at a time, because dlopen() inside the iteration can deadlock.
        struct module_search search = { i };
        if (!dl_iterate_phdr(find_module, &search))
            return NULL;
        void *found = hook_sibling(search.inside, hook->name);
        if (found && found != hook->exported)
            return found;
    }
}

static void *find_real(const struct hook *hook, const void *caller)
{
    void *global = look_up(RTLD_NEXT, hook->name), *local = hook_sibling(caller, hook->name);
    if (!local || local == hook->exported || local == global)
        return global ? global : find_anywhere(hook);
    bool is_global = global && binds_globally(caller, hook->name, global, local);
    dlerror();
    return is_global ? global : local;
}

void *hook_real(struct hook *hook, const void *caller)
{
    for (size_t i = 0; i < HOOK_CALLERS; i++) {
        uint64_t known = hook->callers[i];
        if (known / HOOK_ENTRIES == (uintptr_t)caller)
            return hook->reals[known % HOOK_ENTRIES];
    }
    KEEP_ERRNO;
    void *real = find_real(hook, caller);
    size_t entry = real ? entry_for(hook, real) : HOOK_ENTRIES;
    if (entry < HOOK_ENTRIES)
        hook->callers[hook->next_caller++ % HOOK_CALLERS] = (uint64_t)(uintptr_t)caller * HOOK_ENTRIES + entry;
    return real;
}

static __attribute__((noinline)) struct hook *hook_named(const char *name)
{
    for (struct hook *const *hook = hooks; name && *hook; hook++)
        if ((*hook)->name[0] == name[0] && strcmp((*hook)->name, name) == 0)
            return *hook;
    return NULL;
}

void *hook_wrap(const char *name, void *function)
{
    KEEP_ERRNO;
    struct hook *hook = function ? hook_named(name) : NULL;
    if (!hook || function == hook->exported)
        return function;
    for (size_t i = 0; i < HOOK_ENTRIES; i++)
        if (function == hook->entries[i])
            return function;
    size_t entry = entry_for(hook, function);
    return entry < HOOK_ENTRIES ? hook->entries[entry] : function;
}

#ifdef __GLIBC__
// A program that asks whether a library is loaded must not find a hook in its place.
static __attribute__((noinline)) void *look_up_hooked(void *handle, const struct hook *hook, const void *caller)
{
    void *found = look_up(handle, hook->name);
    if (found == hook->exported) {
        void *local = handle == RTLD_DEFAULT ? hook_sibling(caller, hook->name) : NULL;
        found = look_up(RTLD_NEXT, hook->name);
        if (!found && local && local != hook->exported) {
            dlerror();
            found = local;
        }
    }
    return hook_wrap(hook->name, found);
}

// The last call must be a jump, so that the loader sees the real caller. meson.build has the flags for that.
AGENT_EXPORT void *dlsym(void *restrict handle, const char *restrict name)
{
    const struct hook *hook = handle == RTLD_NEXT ? NULL : hook_named(name);
    if (hook)
        return look_up_hooked(handle, hook, __builtin_return_address(0));
    return next_dlsym()(handle, name);
}
#endif
