// sonde plugins
#include "client/cli/remote.h"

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
    remote_parse_options(&remote, argc, argv, &sheet.format);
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
