// Records a device's CPU load for some seconds, and then asks the trace about it.
//
//     cc record.c $(pkg-config --cflags --libs sonde) -o record && ./record rig7 5 load.htrace
//
// The device "" is this machine. Certificates come from SONDE_CERTS.
#include <sonde/sonde.h>
#include <stdio.h>
#include <stdlib.h>

static const char config[] = "plugin_configs { plugin_name: 'cpu-plugin' sample_interval: 100 }";

static void check(struct sonde_error *err)
{
    if (err) {
        fprintf(stderr, "record: %s\n", err->message);
        exit(1);
    }
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: record DEVICE SECONDS FILE\n", stderr);
        return 2;
    }
    struct sonde_client *client;
    struct sonde_capture *capture;
    struct sonde_capture_options options = { .size = sizeof options, .path = argv[3] };
    check(sonde_connect(argv[1], NULL, &client));
    check(sonde_capture_start(client, config, &options, &capture));
    check(sonde_capture_wait(capture, (int)(strtod(argv[2], NULL) * 1000), NULL)); // A broken link is redialled.
    check(sonde_capture_stop(capture));
    sonde_capture_destroy(capture);
    sonde_client_destroy(client);

    struct sonde_reader *reader;
    check(sonde_reader_open(&options.path, 1, NULL, &reader));
    check(sonde_reader_print_sql(reader, "SELECT count(*) AS samples, max(total_load) AS peak FROM cpu_usage",
                                 SONDE_FORMAT_CSV, stdout));
    sonde_reader_destroy(reader);
    return 0;
}
