// For the commands that read traces.
#pragma once

#include "client/cli/cli.h"

enum {
    OPTION_SYMBOLS = 0x1800,
    OPTION_SYSROOT,
    OPTION_ONLY
};

// clang-format off
#define TRACE_FILES_OPTIONS                                                                                            \
    { "symbols", required_argument, NULL, OPTION_SYMBOLS },                                                            \
    { "sysroot", required_argument, NULL, OPTION_SYSROOT },                                                            \
    { "only", required_argument, NULL, OPTION_ONLY }
// clang-format on

// The paragraph of their help that says what FILE may be.
#define TRACE_FILES_HELP                                                                                               \
    TRACE_HELP("a folder of parts; or the name that a split recording was given. Several files make one trace.")
#define TRACE_SET_HELP                                                                                                 \
    TRACE_HELP("or a folder of them. Each file is a trace of its own, but the parts of a split recording are one.")
#define TRACE_HELP(sets)                                                                                               \
    "FILE is an .htrace, perf.data, ftrace text, trace-event JSON or .appletrace, also in gzip, zlib, zip or zstd;\n"  \
    "'-' for stdin; " sets "\n"                                                                                        \
    "      --symbols DIR       debug files, for names, source lines and inlined frames in stacks; may repeat\n"        \
    "      --sysroot DIR       the files of the machine that recorded a perf.data\n"

#define RUN_HELP "\nIn place of FILE there may be a run: the folder that 'sonde farm record' writes.\n" ONLY_HELP
#define ONLY_HELP "      --only A,B          the devices of the run to look at: names, tags or patterns\n"

// Takes one of TRACE_FILES_OPTIONS, and exits if its value is wrong. False for any other option.
bool trace_files_take_option(int option, const char *value);

// What those options have said. `symbol_paths` is NULL without --symbols.
const struct sonde_reader_options *trace_files_options(void);

// Imports them, and shows on stderr how far a long import is.
struct sonde_error *trace_files_load(char **paths, int count, struct sonde_reader **ret);

// The same for each trace by itself.
struct sonde_error *trace_files_each(char **paths, int count, sonde_reader_visitor *visit, void *context);

// Gives NULL if the paths name no run. A run must stand alone.
struct sonde_error *trace_files_open_run(char **paths, int count, struct sonde_run **ret);

// Names the devices that have failed on stderr, and gives their number of traces.
size_t trace_files_name_failures(const struct sonde_run *run);

// Repeats the health's warnings and outliers on stderr, for commands whose output has no place for them.
struct sonde_error *trace_files_warn(struct sonde_reader *trace);

// Imports an .htrace with --symbols, and writes it with them to `output`, which may be the same file.
struct sonde_error *trace_files_symbolize(const char *path, const char *output);
