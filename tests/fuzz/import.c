// Files of any format go through the importer, and what it has made of them through the reports and the exports.
#include <sonde/jsonl.h>
#include <sys/mman.h>

#include "client/analysis/check/check.h"
#include "client/analysis/export/export.h"
#include "client/analysis/input/format.h"
#include "client/analysis/input/mapped_file.h"
#include "common/file.h"
#include "common/hash.h"
#include "proto/htrace_reader.h"
#include "server/store/repair.h"
#include "tests/fuzz/mutate.h"

// The linker puts these in the place of the two functions that map an input, because ASan is blind in a mapping.
struct sonde_error *copy_input(struct mapped_file *file, struct input *input) __asm__("__wrap_mapped_file_init_input");
void free_copy(struct mapped_file *file) __asm__("__wrap_mapped_file_deinit");
void unmap(struct mapped_file *file) __asm__("__real_mapped_file_deinit");

static uint8_t *copy;

struct sonde_error *copy_input(struct mapped_file *file, struct input *input)
{
    struct bytes all = input_peek(input, 16 * MIB);
    REQUIRE(!copy);
    file->bytes = (struct bytes){ copy = fuzz_copy(all), all.size };
    input_skip(input, all.size);
    return NULL;
}

void free_copy(struct mapped_file *file)
{
    if (file->bytes.data == copy)
        free(TAKE(copy));
    else
        unmap(file);
}

static const char rules_text[] = "p99 duration * < 8ms\n"
                                 "period a < 1ms\n"
                                 "jitter a < 1ms\n"
                                 "deadline a to b < 5ms\n"
                                 "order a then repeated b\n"
                                 "mean frame < 16ms\n"
                                 "memory < 1K\n"
                                 "heap < 1K\n"
                                 "leaked <= 1K\n"
                                 "wakeup < 1us\n"
                                 "counter * < 5\n"
                                 "no crash\n";

// Counts down, and is true for the one whose turn it is.
static bool has_turn(uint64_t *turn)
{
    return (*turn)-- == 0 || fuzz_is_thorough;
}

static void present(struct trace *trace, uint64_t turn)
{
    FILE *sink = fopen("/dev/null", "we");
    REQUIRE(sink);
    SCOPED(sheet) sheet = { .out = sink, .format = turn % 2 ? SHEET_JSON : SHEET_TABLE };
    turn /= 2;
    if (has_turn(&turn))
        fuzz_accepts(report_info(trace, &sheet));
    for (const struct report_kind *const *kind = report_kinds; *kind; kind++) {
        struct request request = { .words = (char *[]){ "a", "b" } };
        request.selection.process = (*kind)->chooses_process ? "a" : NULL;
        SCOPED(sheet) own = { .out = sink, .format = sheet.format };
        if (has_turn(&turn))
            fuzz_accepts(report_run(*kind, trace, &request, 0, &own));
    }
    for (const struct export_kind *const *kind = export_kinds; *kind; kind++)
        if (!(*kind)->opens_path && has_turn(&turn))
            fuzz_accepts(export_run(*kind, trace, &(struct request){ 0 }, "/dev/null"));
    if (has_turn(&turn)) {
        SCOPED(rules) rules = { 0 };
        SCOPED(check) check = { .rules = &rules };
        REQUIRE(fuzz_accepts(rules_parse("rules", bytes_of_string(rules_text), &rules)));
        if (fuzz_accepts(check_trace(&check, "input", trace)))
            fuzz_accepts(check_print(&check, 0, &sheet));
    }
    fclose(sink);
}

// A report costs many imports, so only about every tenth input has the turn of one.
static uint64_t turn_of(struct bytes file)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < file.size; i += 1 + file.size / 256)
        sum += file.data[i];
    return hash_mix(sum + file.size) % 600;
}

static void import(struct bytes file)
{
    AUTO(trace) trace = NULL;
    REQUIRE(fuzz_accepts(trace_create(&trace)));
    trace->options.sysroot = fuzz_folder(); // Not this machine's files.
    SCOPED(input) input = { trace, .ended = true, .window = { fuzz_copy(file), file.size, file.size } };
    if (fuzz_accepts(format_read(&input)) && fuzz_accepts(trace_finish(trace)))
        present(trace, turn_of(file));
}

static void check_line(void *context, const char *line, size_t size)
{
    REQUIRE(size > 2 && line[0] == '{' && line[size - 2] == '}' && memchr(line, '\n', size) == line + size - 1);
}

// As the server does with its recordings after a crash.
static void repair(struct bytes file)
{
    AUTO_FD fd = memfd_create("input", MFD_CLOEXEC);
    SCOPED(trace_facts) facts = { 0 };
    REQUIRE(fd >= 0 && file_write_all(fd, file.data, file.size) && lseek(fd, 0, SEEK_SET) == 0);
    fuzz_accepts(trace_examine_and_repair(fd, "input", &facts));
}

// JSON lines have decoders of their own.
static void print_lines(struct bytes file)
{
    struct sonde_jsonl *jsonl = NULL;
    REQUIRE(fuzz_accepts(sonde_jsonl_create(check_line, NULL, &jsonl)));
    struct htrace_reader reader = { 0 };
    for (struct htrace_item item = { 0 }; item.kind != HTRACE_ITEM_END;) {
        htrace_reader_next(&reader, file, true, &item);
        struct bytes record = fuzz_take(&file, item.size);
        fuzz_take(&record, HTRACE_PREFIX_SIZE);
        if (item.kind == HTRACE_ITEM_RECORD)
            fuzz_accepts(sonde_jsonl_add_record(jsonl, record.data, record.size));
    }
    fuzz_accepts(sonde_jsonl_end(jsonl, 0, NULL, NULL));
    sonde_jsonl_destroy(jsonl);
}

static void run_htrace(struct bytes file)
{
    import(file);
    print_lines(file);
    repair(file);
}

// The seeds decide which format a target explores.
const struct fuzz_target ftrace_text_target = { "ftrace_text", import, mutate_text };
const struct fuzz_target htrace_target = { "htrace", run_htrace, mutate_htrace };
const struct fuzz_target json_target = { "json", import, mutate_text };
const struct fuzz_target perf_data_target = { "perf_data", import, mutate_words };
