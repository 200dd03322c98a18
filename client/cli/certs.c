// sonde certs: the certificate authority for devices and their clients.
#include <stdio.h>

#include "client/cli/cli.h"
#include "common/log.h"
#include "common/text.h"

static const char help[] =
    "usage: sonde certs init DIR\n"
    "       sonde certs device DIR NAME -o OUT\n"
    "       sonde certs client DIR NAME [--role ROLE] -o OUT\n"
    "       sonde certs revoke DIR NAME\n"
    "       sonde certs list DIR\n"
    "\n"
    "Runs a small certificate authority in the folder DIR. Keep DIR to yourself: it can admit anybody.\n"
    "\n"
    "  init     Make the authority\n"
    "  device   Write a folder for 'sonded --certs'. Clients check NAME, as in --device NAME@HOST\n"
    "  client   Write a folder for 'sonde --certs'\n"
    "  revoke   Add all of a client's certificates to DIR/revoked, for 'sonde farm revoke' to send to the devices\n"
    "  list     Show what has been issued\n"
    "\n"
    "  -o, --out OUT   The folder to write. An identity that is already there is never replaced\n"
    "  --role ROLE     viewer (describes and lists), operator (records; the default), or admin (also controls\n"
    "                  others' sessions, and may profile the whole system)\n";

struct request {
    const char *dir, *name, *out, *role;
};

static int run_init(const struct request *request)
{
    struct sonde_error *err = sonde_authority_create(request->dir);
    if (!err)
        log_info("made a certificate authority in %s; keep its " SONDE_AUTHORITY_KEY_FILE " secret", request->dir);
    return cli_fail(err);
}

// `role` is NULL for a device.
static int issue(const struct request *request, const char *role)
{
    struct sonde_error *err = sonde_identity_check(request->name, role);
    if (err)
        return cli_usage_error(err);
    err = sonde_authority_issue(request->dir, request->name, role, request->out);
    if (err)
        return cli_fail(err);
    if (!role)
        log_info("wrote %s for the device %s; copy it there, for 'sonded --certs'", request->out, request->name);
    else
        log_info("wrote %s for the %s %s; name it with --certs or SONDE_CERTS", request->out, role, request->name);
    return EXIT_DONE;
}

static int run_device(const struct request *request)
{
    return issue(request, NULL);
}

static int run_client(const struct request *request)
{
    return issue(request, request->role ? request->role : "operator");
}

static int run_revoke(const struct request *request)
{
    size_t count;
    struct sonde_error *err = sonde_authority_revoke(request->dir, request->name, &count);
    if (err)
        return cli_fail(err);
    if (count)
        log_info("revoked %zu certificate%s of %s", count, count == 1 ? "" : "s", request->name);
    else
        log_info("%s was revoked before", request->name);
    log_info("to take effect, run 'sonde farm revoke --ca %s', or copy %s/" SONDE_REVOKED_FILE
             " into the certs folder of each device",
             request->dir, request->dir);
    return EXIT_DONE;
}

static const char list_row[] = "%-*s  %-8s  %-10s  %-7s  %s\n";

static void measure_name(void *context, const struct sonde_certificate *certificate)
{
    int *width = context;
    *width = MAX(*width, (int)strlen(certificate->name));
}

static void print_row(void *width, const struct sonde_certificate *certificate)
{
    printf(list_row, *(int *)width, certificate->name, certificate->role ? certificate->role : "device",
           certificate->expires, certificate->revoked ? "yes" : "no", certificate->serial);
}

static int run_list(const struct request *request)
{
    int width = strlen("NAME");
    struct sonde_error *err = sonde_authority_list(request->dir, measure_name, &width);
    if (err)
        return cli_fail(err);
    printf(list_row, width, "NAME", "ROLE", "EXPIRES", "REVOKED", "SERIAL");
    return cli_fail(sonde_authority_list(request->dir, print_row, &width));
}

static const struct action {
    const char *name;
    int (*run)(const struct request *request);
    bool takes_name, takes_out, takes_role;
} actions[] = {
    { "init", run_init },
    { "device", run_device, .takes_name = true, .takes_out = true },
    { "client", run_client, .takes_name = true, .takes_out = true, .takes_role = true },
    { "revoke", run_revoke, .takes_name = true },
    { "list", run_list },
};

static int run_action(const struct action *action, struct request *request, int count, char **operands)
{
    if (count != 1 + action->takes_name)
        return cli_usage("%s takes the authority's folder%s", action->name, action->takes_name ? " and a name" : "");
    if (action->takes_out && !request->out)
        return cli_usage("%s needs -o OUT, the folder to write", action->name);
    if (!action->takes_out && request->out)
        return cli_usage("%s takes no -o", action->name);
    if (!action->takes_role && request->role)
        return cli_usage("only a client has a --role");
    request->dir = operands[0];
    request->name = operands[1];
    return action->run(request);
}

static int run(int argc, char **argv)
{
    static const struct option options[] = {
        { "out", required_argument, NULL, 'o' },
        { "role", required_argument, NULL, 'r' },
        { 0 },
    };
    struct request request = { 0 };
    for (int option; (option = cli_next_option(argc, argv, "o:", options)) != -1;)
        *(option == 'o' ? &request.out : &request.role) = optarg;
    if (optind == argc)
        return cli_usage("say what to do: init, device, client, revoke or list");

    struct nearest nearest = { .wanted = argv[optind] };
    for (const struct action *action = actions; action < actions + COUNT_OF(actions); action++) {
        if (strcmp(action->name, nearest.wanted) == 0)
            return run_action(action, &request, argc - optind - 1, argv + optind + 1);
        nearest_offer(&nearest, action->name);
    }
    if (nearest_is_close(&nearest))
        return cli_usage("there is no action '%s' (did you mean '%s'?)", nearest.wanted, nearest.best);
    return cli_usage("there is no action '%s'", nearest.wanted);
}

const struct command certs_command = {
    .name = "certs",
    .summary = "Make and revoke the certificates of devices and clients",
    .help = help,
    .run = run,
};
