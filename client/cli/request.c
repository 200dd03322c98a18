#include "client/cli/request.h"

#include "client/cli/trace_files.h"
#include "common/units.h"

enum {
    OPTION_PROCESS = 256,
    OPTION_THREAD,
    OPTION_FROM,
    OPTION_TO,
    FIRST_EXTRA
};

void request_parser_deinit(struct request_parser *parser)
{
    request_deinit(&parser->request);
    vec_deinit(&parser->options);
}

static void add(struct request_parser *parser, struct option option)
{
    VEC_EACH(known, &parser->options)
        if (strcmp(known->name, option.name) == 0)
            return;
    if (!vec_reserve(&parser->options, 2))
        exit(cli_fail(sonde_error_no_memory()));
    parser->options.items[parser->options.count++] = option;
    parser->options.items[parser->options.count] = (struct option){ 0 };
}

void request_parser_add_own(struct request_parser *parser, const struct option *own)
{
    static const char *const shared[] = { "process", "thread", "from", "to" };
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        add(parser, (struct option){ shared[i], required_argument, NULL, OPTION_PROCESS + (int)i });
    static const struct option files[] = { TRACE_FILES_OPTIONS };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        add(parser, files[i]);
    for (; own->name; own++)
        add(parser, *own);
}

void request_parser_add_extras(struct request_parser *parser, const struct extra_option *extras)
{
    for (; extras && extras->name; extras++)
        add(parser, (struct option){ extras->name, extras->value ? required_argument : no_argument, NULL,
                                     FIRST_EXTRA + (int)parser->options.count });
}

static struct sonde_error *take(struct request_parser *parser, int option)
{
    struct selection_options *selection = &parser->request.selection;
    if (trace_files_take_option(option, optarg))
        return NULL;
    if (option >= FIRST_EXTRA) {
        struct given_option given = { parser->options.items[option - FIRST_EXTRA].name, optarg ? optarg : "" };
        return vec_push(&parser->request.extras, given) ? NULL : sonde_error_no_memory();
    }
    if (option == OPTION_PROCESS || option == OPTION_THREAD) {
        *(option == OPTION_PROCESS ? &selection->process : &selection->thread) = optarg;
        return NULL;
    }
    selection->has_to |= option == OPTION_TO;
    TRY(units_parse_duration(optarg, option == OPTION_TO ? &selection->to : &selection->from));
    return selection->has_to && selection->to <= selection->from
               ? sonde_error_create(SONDE_INVALID_ARGUMENT, "--to must lie after --from")
               : NULL;
}

int request_parser_next(struct request_parser *parser, int argc, char **argv, const char *short_options)
{
    int option;
    while ((option = cli_next_option(argc, argv, short_options, parser->options.items)) >= OPTION_PROCESS) {
        struct sonde_error *err = take(parser, option);
        if (err)
            exit(cli_usage_error(err));
    }
    return option;
}

struct sonde_error *request_check_extras(const struct request *request, const char *kind,
                                         const struct extra_option *extras)
{
    VEC_EACH(given, &request->extras) {
        const struct extra_option *extra = extras;
        while (extra && extra->name && strcmp(extra->name, given->name) != 0)
            extra++;
        if (!extra || !extra->name)
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "'%s' takes no --%s", kind, given->name);
    }
    return NULL;
}

void request_describe(struct buf *help, const char *name, const char *summary, const struct extra_option *extras)
{
    buf_printf(help, "  %-10s %s\n", name, summary);
    for (; extras && extras->name; extras++)
        buf_printf(help, "               --%s%s%s: %s\n", extras->name, extras->value ? " " : "",
                   extras->value ? extras->value : "", extras->help);
}
