// pprof's profile.proto, in gzip. It carries its names and lines, so that pprof needs none of the programs.
#define ZLIB_CONST
#include <zlib.h>

#include "client/analysis/export/export.h"
#include "client/analysis/profile/profile.h"
#include "client/analysis/track/tasks.h"
#include "proto/pb.h"

// The field numbers of each message.
// clang-format off
enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_MAPPING, PROFILE_LOCATION, PROFILE_FUNCTION, PROFILE_STRING,
       PROFILE_TIME = 9, PROFILE_DURATION, PROFILE_COMMENT = 13 };
enum { TYPE_NAME = 1, TYPE_UNIT };
enum { STACK_LOCATIONS = 1, STACK_VALUES, STACK_LABEL };
enum { LABEL_KEY = 1, LABEL_TEXT, LABEL_NUMBER };
enum { MAPPING_ID = 1, MAPPING_LIMIT = 3, MAPPING_FILE = 5, MAPPING_BUILD_ID, MAPPING_HAS_FUNCTIONS };
enum { LOCATION_ID = 1, LOCATION_MAPPING, LOCATION_ADDRESS, LOCATION_LINE };
enum { LINE_FUNCTION = 1, LINE_NUMBER };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_SYMBOL, FUNCTION_FILE };
// clang-format on

static const char *const unit_names[] = {
    [UNIT_COUNT] = "count",
    [UNIT_BYTES] = "bytes",
    [UNIT_NANOSECONDS] = "nanoseconds",
};

// Each table has a buffer of its own, because its rows come up in the middle of other messages.
struct pprof {
    struct trace *trace;
    struct buf samples, locations, functions, strings;
    struct map string_ids, function_ids, location_ids;
};

static void pprof_deinit(struct pprof *pprof)
{
    buf_deinit(&pprof->samples);
    buf_deinit(&pprof->locations);
    buf_deinit(&pprof->functions);
    buf_deinit(&pprof->strings);
    map_deinit(&pprof->string_ids);
    map_deinit(&pprof->function_ids);
    map_deinit(&pprof->location_ids);
}

// Numbers keys from 1. True if this one is new.
static bool number(struct pprof *pprof, struct map *ids, uint64_t key, uint64_t *ret)
{
    uint64_t *id = map_slot(ids, key);
    bool is_new = id && !*id;
    pprof->trace->failed |= !id;
    if (is_new)
        *id = ids->count;
    *ret = id ? *id : 0;
    return is_new;
}

static uint64_t string_of(struct pprof *pprof, string_id text)
{
    uint64_t id = 0;
    struct bytes bytes = strings_bytes(&pprof->trace->strings, text);
    if (text && number(pprof, &pprof->string_ids, text, &id))
        pb_put_bytes(&pprof->strings, PROFILE_STRING, bytes.data, bytes.size);
    return id;
}

static uint64_t word(struct pprof *pprof, const char *text)
{
    return string_of(pprof, trace_intern_string(pprof->trace, text));
}

static uint64_t function_of(struct pprof *pprof, const struct stack_frame *frame)
{
    const struct stack_function *function = &pprof->trace->stacks->functions.items[frame->function];
    struct buf *out = &pprof->functions;
    uint64_t id;
    if (!number(pprof, &pprof->function_ids, (uint64_t)frame->function << 32 | frame->file, &id))
        return id;
    size_t begin = pb_begin(out, PROFILE_FUNCTION);
    pb_put_uint(out, FUNCTION_ID, id);
    pb_put_uint(out, FUNCTION_NAME, string_of(pprof, function->name));
    pb_put_uint(out, FUNCTION_SYMBOL, string_of(pprof, function->symbol));
    pb_put_uint(out, FUNCTION_FILE, string_of(pprof, frame->file));
    pb_end(out, begin);
    return id;
}

// A location has a line for `innermost`, and one for each frame that it is inlined in.
static uint64_t location_of(struct pprof *pprof, row_id innermost)
{
    const struct stack_frame *frame = &pprof->trace->stacks->frames.items[innermost];
    row_id module = stacks_function_of(pprof->trace, innermost)->module;
    struct buf *out = &pprof->locations;
    uint64_t id;
    if (!number(pprof, &pprof->location_ids, innermost, &id))
        return id;
    size_t begin = pb_begin(out, PROFILE_LOCATION);
    pb_put_uint(out, LOCATION_ID, id);
    pb_put_uint(out, LOCATION_MAPPING, module == NO_ROW ? 0 : module + 1);
    pb_put_uint(out, LOCATION_ADDRESS, frame->address);
    for (;; frame--) {
        size_t line = pb_begin(out, LOCATION_LINE);
        pb_put_uint(out, LINE_FUNCTION, function_of(pprof, frame));
        pb_put_uint(out, LINE_NUMBER, frame->line);
        pb_end(out, line);
        if (!frame->inlined)
            break;
    }
    pb_end(out, begin);
    return id;
}

static void put_label(struct pprof *pprof, const char *key, unsigned field, int64_t value)
{
    if (value <= 0)
        return;
    size_t begin = pb_begin(&pprof->samples, STACK_LABEL);
    pb_put_uint(&pprof->samples, LABEL_KEY, word(pprof, key));
    pb_put_int(&pprof->samples, field, value);
    pb_end(&pprof->samples, begin);
}

static void put_sample(struct pprof *pprof, const struct profile_entry *entry)
{
    const struct stacks *stacks = pprof->trace->stacks;
    struct buf *out = &pprof->samples;
    size_t begin = pb_begin(out, PROFILE_SAMPLE), locations = pb_begin(out, STACK_LOCATIONS);
    bool covered = false;
    for (row_id node = entry->stack; node != NO_ROW; node = stacks->nodes.items[node].parent) {
        row_id frame = stacks->nodes.items[node].frame;
        if (!covered)
            pb_append_varint(out, location_of(pprof, frame));
        covered = stacks->frames.items[frame].inlined;
    }
    pb_end(out, locations);
    pb_put_int(out, STACK_VALUES, entry->weight);
    const struct table *threads = &pprof->trace->tasks->threads, *processes = &pprof->trace->tasks->processes;
    row_id ipid = tasks_process_of(pprof->trace, entry->itid);
    put_label(pprof, "process", LABEL_TEXT, (int64_t)string_of(pprof, table_get_text(processes, ipid, PROCESS_NAME)));
    put_label(pprof, "pid", LABEL_NUMBER, table_get(processes, ipid, PROCESS_PID));
    put_label(pprof, "thread", LABEL_TEXT,
              (int64_t)string_of(pprof, table_get_text(threads, entry->itid, THREAD_NAME)));
    put_label(pprof, "tid", LABEL_NUMBER, table_get(threads, entry->itid, THREAD_TID));
    pb_end(out, begin);
}

// pprof takes the first mapping for the program, so programs go before libraries and the kernel.
static void put_mappings(struct pprof *pprof, bool programs, struct buf *out)
{
    const struct stacks *stacks = pprof->trace->stacks;
    VEC_EACH(module, &stacks->modules) {
        const char *name = strings_get(&pprof->trace->strings, module->name);
        if (programs != (module->kind == MODULE_USER && name && *name != '[' && !strstr(name, ".so")))
            continue;
        size_t begin = pb_begin(out, PROFILE_MAPPING);
        pb_put_uint(out, MAPPING_ID, (uint64_t)(module - stacks->modules.items) + 1);
        pb_put_uint(out, MAPPING_LIMIT, UINT64_MAX);
        pb_put_uint(out, MAPPING_FILE, string_of(pprof, module->path));
        pb_put_uint(out, MAPPING_BUILD_ID, string_of(pprof, module->build_id));
        pb_put_uint(out, MAPPING_HAS_FUNCTIONS, true);
        pb_end(out, begin);
    }
}

static void put_head(struct pprof *pprof, const struct profile *profile, struct buf *out)
{
    const struct clock_snapshot *clocks = &pprof->trace->clocks;
    const struct selection *selection = profile->selection;
    size_t begin = pb_begin(out, PROFILE_SAMPLE_TYPE);
    pb_put_uint(out, TYPE_NAME, word(pprof, profile->metric->name));
    pb_put_uint(out, TYPE_UNIT, word(pprof, unit_names[profile->unit]));
    pb_end(out, begin);
    if (clocks->realtime)
        pb_put_uint(out, PROFILE_TIME, (uint64_t)selection->from - clocks->boottime + clocks->realtime);
    pb_put_int(out, PROFILE_DURATION, selection->to - selection->from);
    pb_put_uint(out, PROFILE_COMMENT, word(pprof, profile->what));
    put_mappings(pprof, true, out);
    put_mappings(pprof, false, out);
}

static bool append_gzip(struct buf *out, const struct buf *const *parts, size_t count)
{
    enum {
        GZIP_WINDOW = MAX_WBITS + 16,
        BLOCK = 64 * KIB
    };
    z_stream stream = { 0 };
    bool intact = deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) == Z_OK;
    for (size_t i = 0; i < count && intact; i++) {
        intact = !parts[i]->failed && parts[i]->size <= UINT_MAX;
        stream.next_in = parts[i]->data;
        stream.avail_in = (uInt)parts[i]->size;
        for (stream.avail_out = 0; intact && !stream.avail_out && (stream.next_out = buf_reserve(out, BLOCK));) {
            stream.avail_out = BLOCK;
            deflate(&stream, i + 1 == count ? Z_FINISH : Z_NO_FLUSH);
            out->size += BLOCK - stream.avail_out;
        }
    }
    deflateEnd(&stream);
    return intact;
}

static struct sonde_error *run_pprof(struct exporter *exporter)
{
    struct report *report = &exporter->report;
    SCOPED(profile) profile = { 0 };
    TRY(profile_init(&profile, report->trace, &report->selection, report->request, NULL));
    SCOPED(pprof) pprof = { report->trace };
    SCOPED(buf) head = { 0 };
    pb_put_bytes(&pprof.strings, PROFILE_STRING, "", 0);
    put_head(&pprof, &profile, &head);
    VEC_EACH(entry, &profile.entries)
        if (entry->weight)
            put_sample(&pprof, entry);
    const struct buf *parts[] = { &head, &pprof.samples, &pprof.locations, &pprof.functions, &pprof.strings };
    return !report->trace->failed && append_gzip(&exporter->pending, parts, COUNT_OF(parts)) ? NULL
                                                                                             : sonde_error_no_memory();
}

const struct export_kind pprof_export = {
    .name = "pprof",
    .summary = "Stacks for 'go tool pprof'",
    .run = run_pprof,
    .options = (const struct extra_option[]){ PROFILE_OPTIONS, { 0 } },
    .binary = true,
};
