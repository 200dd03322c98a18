#include "client/analysis/symbols/debug_search.h"

#include <elfutils/libdwelf.h>
#include <fcntl.h>
#include <fts.h>
#include <gelf.h>
#include <sys/stat.h>
#include <zlib.h>

#include "client/analysis/track/health.h"

static void note_sections(Elf *elf, struct debug_candidate *candidate)
{
    size_t names;
    if (elf_getshdrstrndx(elf, &names) != 0)
        return;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section)) && gelf_getshdr(section, &header);) {
        const char *name = elf_strptr(elf, names, header.sh_name);
        if (header.sh_type == SHT_SYMTAB)
            candidate->contents = MAX(candidate->contents, HAS_SYMTAB);
        else if (name && (strcmp(name, ".debug_info") == 0 || strcmp(name, ".zdebug_info") == 0))
            candidate->contents = HAS_DWARF;
        candidate->has_code |= header.sh_type == SHT_PROGBITS && header.sh_flags & SHF_EXECINSTR;
    }
}

// False if it is no program, library or debug file.
static bool describe(const char *path, struct debug_candidate *candidate)
{
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    char magic[SELFMAG];
    if (fd < 0 || pread(fd, magic, sizeof magic, 0) != SELFMAG || memcmp(magic, ELFMAG, SELFMAG) != 0)
        return false;
    Elf *elf = elf_begin(fd, ELF_C_READ, NULL);
    GElf_Ehdr header;
    bool linked = elf && gelf_getehdr(elf, &header) && (header.e_type == ET_EXEC || header.e_type == ET_DYN);
    if (linked) {
        const void *id;
        ssize_t size = dwelf_elf_gnu_build_id(elf, &id);
        if (size > 0)
            text_append_hex(&candidate->build_id, (struct bytes){ id, (size_t)size });
        note_sections(elf, candidate);
    }
    elf_end(elf);
    return linked;
}

// Links to files count, as .build-id folders consist of them. Links to folders could lead anywhere.
static void index_tree(struct debug_search *search, struct trace *trace, const char *root)
{
    FTS *tree = fts_open((char *[]){ (char *)root, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    trace->failed |= !tree;
    for (FTSENT *entry; !trace->failed && (entry = fts_read(tree));) {
        struct stat target;
        struct debug_candidate candidate = { 0 };
        if (entry->fts_info == FTS_DNR)
            health_note(trace, "symbols", "read %s: %s", entry->fts_path, strerror(entry->fts_errno));
        bool regular = entry->fts_info == FTS_F ||
                       (entry->fts_info == FTS_SL && stat(entry->fts_path, &target) == 0 && S_ISREG(target.st_mode));
        if (!regular || !describe(entry->fts_path, &candidate))
            continue;
        if (!(candidate.path = strdup(entry->fts_path)) || !vec_push(&search->candidates, candidate)) {
            free(candidate.path);
            buf_deinit(&candidate.build_id);
            trace->failed = true;
        }
    }
    if (tree)
        fts_close(tree);
}

void debug_search_index(struct debug_search *search, struct trace *trace)
{
    if (search->indexed)
        return;
    search->indexed = true;
    elf_version(EV_CURRENT);
    VEC_EACH(path, &trace->options.symbol_paths)
        index_tree(search, trace, *path);
}

static bool has_crc(const char *path, uint32_t wanted)
{
    AUTO_FD fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    uint8_t block[64 * KIB];
    uLong crc = 0;
    ssize_t size = -1;
    while (fd >= 0 && (size = read(fd, block, sizeof block)) > 0)
        crc = crc32(crc, block, (uInt)size);
    return size == 0 && crc == wanted;
}

static bool is_called(const struct debug_candidate *candidate, const char *name)
{
    const char *slash = strrchr(candidate->path, '/');
    return name && strcmp(slash ? slash + 1 : candidate->path, name) == 0;
}

const char *debug_search_find(struct debug_search *search, struct trace *trace, const struct code_module *module)
{
    debug_search_index(search, trace);
    const char *build_id = strings_get(&trace->strings, module->build_id);
    const char *name = strings_get(&trace->strings, module->name);
    const char *link = strings_get(&trace->strings, module->debuglink);
    const struct debug_candidate *best = NULL, *namesake = NULL;
    VEC_EACH(candidate, &search->candidates) {
        if (candidate->contents <= (best ? best->contents : HAS_NO_SYMBOLS))
            continue;
        if ((build_id && strcmp(build_id, buf_string(&candidate->build_id)) == 0) ||
            (is_called(candidate, link) && has_crc(candidate->path, module->debuglink_crc)))
            best = candidate;
        else if (is_called(candidate, name) || is_called(candidate, link))
            namesake = candidate;
    }
    if (!best && namesake)
        health_warn(trace, "symbols", "%s is not used: %s", namesake->path,
                    build_id || link ? "it is another build than the one that ran"
                                     : "the file that ran has no build id to compare; link it with -Wl,--build-id");
    return best ? best->path : NULL;
}

const char *debug_search_find_code(struct debug_search *search, struct trace *trace, const char *build_id)
{
    debug_search_index(search, trace);
    VEC_EACH(candidate, &search->candidates)
        if (candidate->has_code && strcmp(build_id, buf_string(&candidate->build_id)) == 0)
            return candidate->path;
    return NULL;
}

void debug_search_deinit(struct debug_search *search)
{
    VEC_EACH(candidate, &search->candidates) {
        free(candidate->path);
        buf_deinit(&candidate->build_id);
    }
    vec_deinit(&search->candidates);
}
