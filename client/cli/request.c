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
    vec_deinit(&parser->settings);
    vec_deinit(&parser->options);
    buf_deinit(&parser->help);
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

static void add_kind(struct request_parser *parser, const struct sonde_kind *kind)
{
    buf_printf(&parser->help, "  %-10s %s\n", kind->name, kind->summary);
    for (const struct sonde_option *extra = kind->options; extra->name; extra++) {
        add(parser, (struct option){ extra->name, extra->value ? required_argument : no_argument, NULL,
                                     FIRST_EXTRA + (int)parser->options.count });
        buf_printf(&parser->help, "               --%s%s%s: %s\n", extra->name, extra->value ? " " : "",
                   extra->value ? extra->value : "", extra->help);
    }
}

void request_parser_begin(struct request_parser *parser, const struct option *own,
                          const struct sonde_kind *(*kind_at)(size_t index))
{
    parser->request.size = sizeof parser->request;
    static const char *const shared[] = { "process", "thread", "from", "to" };
    for (size_t i = 0; i < COUNT_OF(shared); i++)
        add(parser, (struct option){ shared[i], required_argument, NULL, OPTION_PROCESS + (int)i });
    static const struct option files[] = { TRACE_FILES_OPTIONS };
    for (size_t i = 0; i < COUNT_OF(files); i++)
        add(parser, files[i]);
    for (; own->name; own++)
        add(parser, *own);
    for (size_t i = 0; kind_at && kind_at(i); i++)
        add_kind(parser, kind_at(i));
    cli_more_help = buf_string(&parser->help);
}

static struct sonde_error *take(struct request_parser *parser, int option)
{
    struct sonde_request *request = &parser->request;
    if (trace_files_take_option(option, optarg))
        return NULL;
    if (option >= FIRST_EXTRA) {
        struct sonde_setting given = { parser->options.items[option - FIRST_EXTRA].name, optarg ? optarg : "" };
        if (!vec_push(&parser->settings, given))
            return sonde_error_no_memory();
        request->settings = parser->settings.items;
        request->setting_count = parser->settings.count;
        return NULL;
    }
    if (option == OPTION_PROCESS || option == OPTION_THREAD) {
        *(option == OPTION_PROCESS ? &request->process : &request->thread) = optarg;
        return NULL;
    }
    TRY(units_parse_duration(optarg, option == OPTION_TO ? &request->to : &request->from));
    return option == OPTION_TO && request->to <= request->from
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

const struct sonde_kind *request_find_kind(const struct sonde_kind *(*kind_at)(size_t index), const char *name)
{
    size_t index = 0;
    while (kind_at(index) && strcmp(kind_at(index)->name, name) != 0)
        index++;
    return kind_at(index);
}
