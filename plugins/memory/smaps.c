#include "plugins/memory/smaps.h"

#include "common/procfs.h"
#include "plugins/support/counter.h"

static const struct proc_field size_fields[] = {
    { "Size", offsetof(Pb__SmapsInfo, size) },
    { "Rss", offsetof(Pb__SmapsInfo, rss) },
    { "Pss", offsetof(Pb__SmapsInfo, pss) },
    { "Shared_Clean", offsetof(Pb__SmapsInfo, shared_clean) },
    { "Shared_Dirty", offsetof(Pb__SmapsInfo, shared_dirty) },
    { "Private_Clean", offsetof(Pb__SmapsInfo, private_clean) },
    { "Private_Dirty", offsetof(Pb__SmapsInfo, private_dirty) },
    { "Swap", offsetof(Pb__SmapsInfo, swap) },
    { "SwapPss", offsetof(Pb__SmapsInfo, swap_pss) },
    { NULL },
};

// The first row that fits decides.
static const struct {
    const char *prefix;
    enum mapping_kind kind;
} path_kinds[] = {
    { "[rollup]", MAPPING_ROLLUP },
    { "[heap]", MAPPING_HEAP },
    { "[stack", MAPPING_STACK },
    { "[anon: glibc: pthread stack", MAPPING_STACK },
    { "[anon_shmem:", MAPPING_SHARED_MEMORY },
    { "[anon:", MAPPING_ANONYMOUS },
    { "[", MAPPING_KERNEL },
    { "/dev/dri/", MAPPING_GRAPHICS },
    { "/dev/kgsl", MAPPING_GRAPHICS },
    { "/dev/mali", MAPPING_GRAPHICS },
    { "/dev/nvidia", MAPPING_GRAPHICS },
    { "/dmabuf:", MAPPING_GRAPHICS },
    { "anon_inode:dmabuf", MAPPING_GRAPHICS },
    { "anon_inode:", MAPPING_KERNEL },
    { "/dev/shm/", MAPPING_SHARED_MEMORY },
    { "/dev/zero", MAPPING_SHARED_MEMORY },
    { "/memfd:", MAPPING_SHARED_MEMORY },
    { "/SYSV", MAPPING_SHARED_MEMORY },
};

static const struct {
    const char *category;
    size_t summary_offset;
} kinds[] = {
    [MAPPING_HEAP] = { "heap", offsetof(Pb__AppSummary, native_heap) },
    // Allocators take their arenas and large blocks from here.
    [MAPPING_ANONYMOUS] = { "anonymous", offsetof(Pb__AppSummary, native_heap) },
    [MAPPING_STACK] = { "stack", offsetof(Pb__AppSummary, stack) },
    [MAPPING_CODE] = { "code", offsetof(Pb__AppSummary, code) },
    [MAPPING_GRAPHICS] = { "graphics", offsetof(Pb__AppSummary, graphics) },
    [MAPPING_SHARED_MEMORY] = { "shared memory", offsetof(Pb__AppSummary, private_other) },
    [MAPPING_FILE] = { "file", offsetof(Pb__AppSummary, private_other) },
    [MAPPING_KERNEL] = { "kernel", offsetof(Pb__AppSummary, private_other) },
    [MAPPING_ROLLUP] = { "rollup", offsetof(Pb__AppSummary, private_other) },
};

static uint64_t *field_at(void *message, size_t offset)
{
    return (uint64_t *)((char *)message + offset);
}

static bool is_library(const char *path)
{
    const char *suffix = strstr(basename(path), ".so");
    return suffix && strchr(". ", suffix[3]); // That also finds the end of the string.
}

static enum mapping_kind classify(const struct mapping *mapping)
{
    if (!mapping->path[0])
        return MAPPING_ANONYMOUS;
    for (size_t i = 0; i < COUNT_OF(path_kinds); i++) {
        if (strncmp(mapping->path, path_kinds[i].prefix, strlen(path_kinds[i].prefix)) == 0)
            return path_kinds[i].kind;
    }
    return strchr(mapping->permission, 'x') || is_library(mapping->path) ? MAPPING_CODE : MAPPING_FILE;
}

// "START-END PERMISSION OFFSET DEVICE INODE   PATH". No key of the lines below it has a dash.
static bool is_header(struct bytes line)
{
    struct bytes range;
    return proc_next_word(&line, &range) && memchr(range.data, '-', range.size);
}

static void parse_header(struct bytes line, struct mapping *mapping)
{
    struct bytes range, word;
    proc_next_word(&line, &range);
    size_t dash = (size_t)((const uint8_t *)memchr(range.data, '-', range.size) - range.data);
    proc_copy_text(mapping->start, sizeof mapping->start, (struct bytes){ range.data, dash });
    proc_copy_text(mapping->end, sizeof mapping->end, (struct bytes){ range.data + dash + 1, range.size - dash - 1 });
    proc_next_word(&line, &word);
    proc_copy_text(mapping->permission, sizeof mapping->permission, word);
    for (int i = 0; i < 4; i++)
        proc_next_word(&line, &word);
    // That was the path's first word, and the path is all the rest.
    proc_copy_text(mapping->path, sizeof mapping->path, (struct bytes){ word.data, word.size + line.size });
    mapping->kind = classify(mapping);
}

bool mapping_next(struct bytes *smaps, struct mapping *mapping)
{
    struct bytes line;
    do {
        if (!proc_next_line(smaps, &line))
            return false;
    } while (!is_header(line));
    parse_header(line, mapping);

    Pb__SmapsInfo *info = &mapping->info;
    pb__smaps_info__init(info);
    for (struct bytes rest = *smaps; proc_next_line(&rest, &line) && !is_header(line); *smaps = rest)
        proc_fill(line, size_fields, info);
    info->start_addr = mapping->start;
    info->end_addr = mapping->end;
    info->permission = mapping->permission;
    info->path = mapping->path;
    info->category = (char *)kinds[mapping->kind].category;
    info->reside = percent_of(info->rss, info->size);
    info->dirty = info->private_dirty + info->shared_dirty;
    info->swapper = info->swap + info->swap_pss;
    return true;
}

void smaps_summarize(struct bytes smaps, Pb__AppSummary *summary)
{
    pb__app_summary__init(summary);
    for (struct mapping mapping; mapping_next(&smaps, &mapping);) {
        uint64_t private = mapping.info.private_clean + mapping.info.private_dirty;
        *field_at(summary, kinds[mapping.kind].summary_offset) += private;
        summary->system += mapping.info.pss - MIN(private, mapping.info.pss);
    }
}
