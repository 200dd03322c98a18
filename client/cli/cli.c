#include "client/cli/cli.h"

#include <stdio.h>
#include <sys/stat.h>

#include "common/log.h"
#include "common/sheet.h"
#include "common/text.h"

const struct command *cli_command;
const char *cli_more_help = "";

static char last_error[1024];

const char *cli_last_error(void)
{
    return *last_error ? last_error : NULL;
}

static int report(struct sonde_error *err, int status)
{
    if (!err)
        return EXIT_DONE;
    log_error("%s", err->message);
    snprintf(last_error, sizeof last_error, "%s", err->message);
    sonde_error_destroy(err);
    return status;
}

struct sonde_error *cli_parse_format(const char *text, enum sonde_format *ret)
{
    enum sheet_format format = SHEET_TABLE;
    TRY(sheet_parse_format(text, &format));
    *ret = (enum sonde_format)format;
    return NULL;
}

int cli_fail(struct sonde_error *err)
{
    return report(err, EXIT_FAILED);
}

int cli_bad_input(struct sonde_error *err)
{
    return report(err, EXIT_USAGE);
}

int cli_usage_error(struct sonde_error *err)
{
    return report(sonde_error_hint(err, "see 'sonde %s --help'", cli_command->name), EXIT_USAGE);
}

int cli_usage(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    struct sonde_error *err = sonde_error_vcreate(SONDE_INVALID_ARGUMENT, format, args);
    va_end(args);
    return cli_usage_error(err);
}

static int refuse_option(const char *word, const struct option *long_options)
{
    if (strncmp(word, "--", 2) != 0 || (optopt && !strchr(word, '=')))
        return cli_usage("there is no option -%c", optopt);
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word + 2, "="), word + 2);
    if (optopt)
        return cli_usage("--%s takes no value", name);
    struct nearest nearest = { .wanted = name };
    for (const struct option *option = long_options; option && option->name; option++)
        nearest_offer(&nearest, option->name);
    if (nearest_is_close(&nearest))
        return cli_usage("there is no option --%s (did you mean --%s?)", name, nearest.best);
    return cli_usage("there is no option --%s", name);
}

int cli_next_option(int argc, char **argv, const char *short_options, const struct option *long_options)
{
    // The colon has getopt stay silent and tell a missing value from an unknown option. It goes behind a '+'.
    bool in_order = short_options[0] == '+';
    char spec[64];
    snprintf(spec, sizeof spec, "%s:h%s", in_order ? "+" : "", short_options + in_order);
    int option = getopt_long(argc, argv, spec, long_options, NULL);
    if (option == 'h' || (option == '?' && strcmp(argv[optind - 1], "--help") == 0)) {
        if (cli_command->print_help)
            cli_command->print_help();
        else
            printf("%s%s", cli_command->help, cli_more_help);
        exit(EXIT_DONE);
    }
    if (option == ':')
        exit(cli_usage("%s needs a value", argv[optind - 1]));
    if (option == '?')
        exit(refuse_option(argv[optind - 1], long_options));
    return option;
}

bool cli_is_folder(const char *path)
{
    struct stat status;
    return (*path && path[strlen(path) - 1] == '/') || (stat(path, &status) == 0 && S_ISDIR(status.st_mode));
}
