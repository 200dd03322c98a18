#include <string.h>

#include "client/cli/cli.h"
#include "client/cli/trace_files.h"

static int run_symbolize(int argc, char **argv)
{
    static const struct option options[] = { { "output", required_argument, NULL, 'o' }, TRACE_FILES_OPTIONS, { 0 } };
    const char *output = NULL;
    for (int option; (option = cli_next_option(argc, argv, "o:", options)) != -1;)
        if (!trace_files_take_option(option, optarg))
            output = optarg;
    if (argc - optind != 1 || strcmp(argv[optind], "-") == 0)
        return cli_usage("name one trace file");
    if (!trace_files_options()->symbol_paths)
        return cli_usage("say with --symbols where the debug files are");
    return cli_fail(trace_files_symbolize(argv[optind], output ? output : argv[optind]));
}

const struct command symbolize_command = {
    .name = "symbolize",
    .summary = "Store names and lines from debug files in a trace",
    .help = "usage: sonde symbolize FILE --symbols DIR [-o OUT]\n\n"
            "Adds the names, source lines and inlined frames of a trace's stacks to the .htrace itself, so that it\n"
            "needs the debug files no longer.\n\n"
            "      --symbols DIR       debug files or unstripped programs, found by build id or debuglink; repeats\n"
            "  -o, --output OUT        write a new file (default: replace FILE)\n",
    .run = run_symbolize,
};
