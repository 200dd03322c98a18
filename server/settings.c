#include "server/settings.h"

#include <getopt.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/procfs.h"
#include "common/units.h"
#include "proto/message.h"
#include "proto/textproto.h"

static const char help[] =
    "usage: sonded [OPTION...]\n"
    "\n"
    "The device side of Sonde: runs profiling sessions for its clients.\n"
    "\n"
    "  --listen HOST:PORT   also serve TCP, with mutual TLS; may repeat. Needs --certs\n"
    "  --plain-grpc PORT    also serve gRPC without TLS on 127.0.0.1, to every local user\n"
    "  --socket PATH        the Unix socket (default: /run/sonde/sonded.sock for root)\n"
    "  --stdio              serve one client on standard input and output, through the running server if any\n"
    "  --no-relay           with --stdio: never through another server\n"
    "  --certs DIR          a folder from 'sonde certs device'\n"
    "  --state DIR          where detached recordings are kept (default: /var/lib/sonde for root)\n"
    "  --config FILE        these settings, limits, and who may profile whom\n"
    "  --plugin-dir DIR     load the plugins in this folder\n"
    "  --fixture-root DIR   read DIR/proc and DIR/sys instead of the real ones\n"
    "  --allow-launch USER  let clients launch commands, as this user\n"
    "  --make-key FILE      for 'sonde enroll': write a new key, print its public half, and exit\n";

enum {
    LISTEN = 256,
    PLAIN_GRPC,
    SOCKET,
    STDIO,
    NO_RELAY,
    CERTS,
    STATE,
    CONFIG,
    PLUGIN_DIR,
    FIXTURE_ROOT,
    ALLOW_LAUNCH,
    MAKE_KEY,
    VERSION
};

static const struct option options[] = {
    { "listen", required_argument, NULL, LISTEN },
    { "plain-grpc", required_argument, NULL, PLAIN_GRPC },
    { "socket", required_argument, NULL, SOCKET },
    { "stdio", no_argument, NULL, STDIO },
    { "no-relay", no_argument, NULL, NO_RELAY },
    { "certs", required_argument, NULL, CERTS },
    { "state", required_argument, NULL, STATE },
    { "config", required_argument, NULL, CONFIG },
    { "plugin-dir", required_argument, NULL, PLUGIN_DIR },
    { "fixture-root", required_argument, NULL, FIXTURE_ROOT },
    { "allow-launch", required_argument, NULL, ALLOW_LAUNCH },
    { "make-key", required_argument, NULL, MAKE_KEY },
    { "version", no_argument, NULL, VERSION },
    { "help", no_argument, NULL, 'h' },
    { 0 },
};

static struct sonde_error *read_plain_grpc_port(const char *text, struct settings *settings)
{
    uint64_t port = 0;
    TRY(sonde_error_wrap(units_parse_count(text, 0, UINT16_MAX, &port),
                         "--plain-grpc takes only a port, because it always listens on 127.0.0.1"));
    settings->plain_grpc_port = (int)port;
    return NULL;
}

static struct sonde_error *read_flags(int argc, char **argv, struct settings *settings, const char **config)
{
    for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
        switch (option) {
        case LISTEN:
            if (!vec_push(&settings->listen, optarg))
                return sonde_error_no_memory();
            break;
        case PLAIN_GRPC:
            TRY(read_plain_grpc_port(optarg, settings));
            break;
        case SOCKET:
            settings->socket = optarg;
            break;
        case STDIO:
            settings->stdio = true;
            break;
        case NO_RELAY:
            settings->no_relay = true;
            break;
        case CERTS:
            settings->certs = optarg;
            break;
        case STATE:
            settings->state = optarg;
            break;
        case CONFIG:
            *config = optarg;
            break;
        case PLUGIN_DIR:
            settings->plugin_dir = optarg;
            break;
        case FIXTURE_ROOT:
            settings->root = optarg;
            break;
        case ALLOW_LAUNCH:
            settings->launch_user = optarg;
            break;
        case MAKE_KEY:
            settings->new_key = optarg;
            break;
        case VERSION:
        case 'h':
            fputs(option == VERSION ? "sonded " SONDE_VERSION "\n" : help, stdout);
            exit(EXIT_SUCCESS);
        default:
            return sonde_error_create(SONDE_INVALID_ARGUMENT, "%s %s", argv[optind - 1],
                                      option == ':' ? "needs a value" : "is not an option");
        }
    }
    return optind < argc ? sonde_error_create(SONDE_INVALID_ARGUMENT, "%s is not an option", argv[optind]) : NULL;
}

static struct sonde_error *read_file(const char *path, struct settings *settings)
{
    SCOPED(buf) text = { 0 };
    if (path)
        TRY(file_read(AT_FDCWD, path, MIB, &text));
    // A mistyped name in a policy must not pass as a warning.
    return textproto_parse(&pb__server_config__descriptor, path ? path : "", buf_bytes(&text),
                           &(struct textproto_options){ .strict = true }, &settings->file);
}

static void fall_back(const char **setting, const char *from_file)
{
    if (!*setting && *from_file)
        *setting = from_file;
}

static struct sonde_error *take_quantity(struct sonde_error *(*parse)(const char *, uint64_t *), const char *name,
                                         const char *text, uint64_t *setting)
{
    return *text ? sonde_error_wrap(parse(text, setting), "%s", name) : NULL;
}

static struct sonde_error *take_from_file(struct settings *settings)
{
    const Pb__ServerConfig *file = settings->file;
    for (size_t i = 0, from_flags = settings->listen.count; !from_flags && i < file->n_listen; i++)
        if (!vec_push(&settings->listen, file->listen[i]))
            return sonde_error_no_memory();
    fall_back(&settings->socket, file->socket);
    fall_back(&settings->certs, file->certs);
    fall_back(&settings->state, file->state);
    fall_back(&settings->plugin_dir, file->plugin_dir);
    fall_back(&settings->launch_user, file->allow_launch);
    uint32_t port = file->plain_grpc ? file->plain_grpc->port : 0;
    if (port > UINT16_MAX)
        return sonde_error_create(SONDE_INVALID_ARGUMENT, "`plain_grpc { port }` can be at most %d", UINT16_MAX);
    if (port && settings->plain_grpc_port < 0)
        settings->plain_grpc_port = (int)port;
    const Pb__ServerConfig__Limits *limits = file->limits;
    if (limits) {
        settings->max_connections = limits->connections ? limits->connections : settings->max_connections;
        settings->max_sessions = limits->sessions ? limits->sessions : settings->max_sessions;
        TRY(take_quantity(units_parse_size, "buffer_memory", limits->buffer_memory, &settings->max_buffer_memory));
        TRY(take_quantity(units_parse_size, "state_quota", limits->state_quota, &settings->state_quota));
    }
    const Pb__ServerConfig__Timeouts *timeouts = file->timeouts;
    if (timeouts) {
        TRY(take_quantity(units_parse_duration, "handshake", timeouts->handshake, &settings->handshake_timeout));
        TRY(take_quantity(units_parse_duration, "start", timeouts->start, &settings->start_timeout));
        TRY(take_quantity(units_parse_duration, "stop", timeouts->stop, &settings->stop_timeout));
    }
    return NULL;
}

struct sonde_error *settings_load(int argc, char **argv, struct settings *settings)
{
    uint64_t memory = proc_physical_memory();
    *settings = (struct settings){
        .root = "",
        .plain_grpc_port = -1,
        .max_connections = 256,
        .max_sessions = 128,
        .max_buffer_memory = MAX(memory / 4, 128 * MIB),
        .state_quota = 2048 * (uint64_t)MIB,
        .handshake_timeout = 10 * NS_PER_S,
        .start_timeout = 20 * NS_PER_S,
        .stop_timeout = 5 * NS_PER_S,
    };
    const char *config = NULL;
    TRY(sonde_error_hint(read_flags(argc, argv, settings, &config), "see 'sonded --help'"));
    TRY(read_file(config, settings));
    TRY(sonde_error_wrap(take_from_file(settings), "%s", config ? config : "settings"));
    if (settings->listen.count && !settings->certs && !settings->stdio)
        return sonde_error_create(
            SONDE_INVALID_ARGUMENT,
            "TCP is always TLS, so --listen needs --certs with a folder from 'sonde certs device'");
    return NULL;
}

void settings_deinit(struct settings *settings)
{
    vec_deinit(&settings->listen);
    message_destroy(settings->file);
}
