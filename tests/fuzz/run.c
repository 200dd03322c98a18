// A run's folder. The parts are its manifest, and the traces "a" and "b".
#include <sonde/run.h>

#include "tests/fuzz/mutate.h"

static void use(struct sonde_run *run)
{
    const struct sonde_run_trace *trace;
    for (size_t i = 0; (trace = sonde_run_trace(run, i)); i++)
        REQUIRE(*trace->name && (!trace->path || strrchr(trace->path, '/') == trace->path + strlen(fuzz_folder())));
    struct sonde_reader *reader = NULL;
    fuzz_accepts(sonde_run_read(run, NULL, &reader));
    sonde_reader_destroy(reader);
    FILE *sink = fopen("/dev/null", "we");
    REQUIRE(sink);
    fuzz_accepts(sonde_run_print_info(run, SONDE_FORMAT_TABLE, sink));
    fclose(sink);
}

static void open_run(struct bytes input)
{
    fuzz_write("manifest.json", fuzz_take_part(&input));
    fuzz_write("a", fuzz_take_part(&input));
    fuzz_write("b", input);
    struct sonde_reader_options options = { .size = sizeof options, .sysroot = fuzz_folder() };
    struct sonde_run *run = NULL;
    if (fuzz_accepts(sonde_run_open(fuzz_folder(), NULL, &options, &run)))
        use(run);
    sonde_run_destroy(run);
}

const struct fuzz_target run_target = { "run", open_run, mutate_text };
