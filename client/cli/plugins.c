// sonde plugins
#include "client/analysis/output/sheet.h"
#include "client/cli/remote.h"

enum {
    OPTION_FORMAT = 256
};

static const struct option options[] = { REMOTE_OPTIONS, { "format", required_argument, NULL, OPTION_FORMAT }, { 0 } };

static struct sonde_error *list_plugins(struct remote *remote, struct sheet *sheet)
{
    TRY(remote_open(remote));
    AUTO_PB(Pb__GetCapabilitiesResponse) response = NULL;
    TRY(remote_capabilities(remote, &response));
    sheet_begin(sheet, NULL, NULL, SHEET_COLUMNS("name", "version", "kind", "path", "summary"));
    for (size_t i = 0; i < response->n_capabilities; i++) {
        const Pb__ProfilerPluginCapability *plugin = response->capabilities[i];
        sheet_string(sheet, plugin->name);
        sheet_string(sheet, plugin->version);
        sheet_string(sheet, plugin->streaming ? "streaming" : "polled");
        sheet_string(sheet, plugin->path);
        sheet_string(sheet, plugin->summary);
    }
    return sheet_finish(sheet);
}

static int run(int argc, char **argv)
{
    SCOPED(remote) remote = { 0 };
    SCOPED(sheet) sheet = { .out = stdout };
    for (int option; (option = cli_next_option(argc, argv, "", options)) != -1;) {
        struct sonde_error *err = NULL;
        if (!remote_take_option(&remote, option, optarg) && (err = sheet_parse_format(optarg, &sheet.format)))
            return cli_usage_error(err);
    }
    if (optind < argc)
        return cli_usage("'%s' is not an option", argv[optind]);
    return cli_fail(list_plugins(&remote, &sheet));
}

const struct command plugins_command = {
    .name = "plugins",
    .summary = "List a device's plugins",
    .help = "usage: sonde plugins [DEVICE] [--format table|csv|json]\n\n" REMOTE_HELP,
    .run = run,
};
