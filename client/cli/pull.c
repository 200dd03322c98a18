// sonde pull
#include <signal.h>

#include "client/cli/remote.h"
#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "common/text.h"
#include "common/units.h"

#define REDRAW_PERIOD (100 * NS_PER_MS)

static const struct option options[] = { REMOTE_OPTIONS, { "out", required_argument, NULL, 'o' }, { 0 } };

struct progress {
    uint64_t total, next_redraw;
    bool drawn;
};

static void show_progress(void *context, uint64_t bytes_here)
{
    struct progress *progress = context;
    if (clock_boottime() < progress->next_redraw)
        return;
    progress->next_redraw = clock_boottime() + REDRAW_PERIOD;
    progress->drawn = true;
    fprintf(stderr, "\r%s of %s\x1b[K", units_size(bytes_here).text, units_size(progress->total).text);
}

static struct sonde_error *pull_file(struct remote *remote, const char *recording, const Pb__RecordingFile *file,
                                     const char *path)
{
    struct progress progress = { .total = file->size };
    struct sonde_download_options download = {
        .size = sizeof download,
        .recording = recording,
        .file = file->name,
        .file_size = file->size,
        .path = path,
        .progress = isatty(STDERR_FILENO) ? show_progress : NULL,
        .context = &progress,
    };
    uint64_t reused = 0;
    struct sonde_error *err = sonde_download(remote->client, &download, &reused);
    if (progress.drawn)
        fputs("\r\x1b[K", stderr);
    if (err)
        return err->errno_value && err->code != SONDE_UNAVAILABLE ? err : remote_blame(remote, err);
    if (reused == file->size)
        log_info("%s is here already, and verified", path);
    else if (reused)
        log_info("pulled and verified %s: %s, resumed at %s", path, units_size(file->size).text,
                 units_size(reused).text);
    else
        log_info("pulled and verified %s: %s", path, units_size(file->size).text);
    return NULL;
}

// The device picks the names of a recording's files, and must not pick a place on this machine with them.
static bool is_file_of(const char *recording, const char *file)
{
    const char *dot = strrchr(file, '.');
    return strncmp(file, recording, strlen(recording)) == 0 && !strchr(file, '/') && dot && strcmp(dot, ".htrace") == 0;
}

// For a script: what to give to the commands that read traces.
static void print_path(const char *path)
{
    SCOPED(buf) printable = { 0 };
    text_append_printable(&printable, path, strlen(path));
    puts(buf_string(&printable));
}

static struct sonde_error *pull_files(struct remote *remote, const char *name, const Pb__RecordingInfo *recording,
                                      const char *output, bool several)
{
    bool split = strlen(recording->files[0]->name) != strlen(name) + strlen(".htrace");
    const char *folder = output && (split || several || cli_is_folder(output)) ? output
                         : split && !output                                    ? name
                                                                               : NULL;
    if (folder)
        TRY(file_make_dirs(folder, 0777));
    SCOPED(buf) path = { 0 };
    for (size_t i = 0; i < recording->n_files && recording->files[i]->finished; i++) {
        const Pb__RecordingFile *file = recording->files[i];
        if (!is_file_of(name, file->name))
            return sonde_error_create(SONDE_DATA_LOSS, "the device gives a file of %s the name '%s'", name, file->name);
        buf_clear(&path);
        if (folder)
            buf_printf(&path, "%s%s%s", folder, folder[strlen(folder) - 1] == '/' ? "" : "/", file->name);
        else
            buf_append_string(&path, output ? output : file->name);
        TRY(path.failed ? sonde_error_no_memory() : pull_file(remote, name, file, buf_string(&path)));
        if (file->snapshot)
            print_path(buf_string(&path));
    }
    if (!recording->files[0]->snapshot)
        print_path(split ? folder : buf_string(&path));
    return NULL;
}

static struct sonde_error *pull(struct remote *remote, const char *name, const char *output, bool several)
{
    AUTO_PB(Pb__ListRecordingsResponse) stored = NULL;
    TRY(remote_recordings(remote, name, &stored));
    const Pb__RecordingInfo *recording = stored->n_recordings == 1 ? stored->recordings[0] : NULL;
    if (recording && !recording->n_files)
        return sonde_error_create(
            SONDE_NOT_FOUND, "%s has saved no snapshot%s", name,
            recording->state == PB__RECORDING_INFO__STATE__RECORDING ? " yet; 'sonde snapshot' asks for one" : "");
    if (!recording)
        return sonde_error_create(SONDE_NOT_FOUND, "the device has no file of a recording '%s'", name);
    if (!recording->files[0]->finished)
        return sonde_error_create(SONDE_FAILED_PRECONDITION, "%s is still recording; end it first with 'sonde stop %s'",
                                  name, name);
    TRY(pull_files(remote, name, recording, output, several));
    if (recording->state == PB__RECORDING_INFO__STATE__RECORDING)
        log_info("note: %s is still recording; these are its %s", name,
                 recording->files[0]->snapshot ? "snapshots so far" : "finished parts");
    else if (recording->state != PB__RECORDING_INFO__STATE__FINISHED)
        log_warning("%s ended early: %s", name, recording->reason);
    return NULL;
}

static int run(int argc, char **argv)
{
    SCOPED(remote) remote = { .options.prefer_running = true };
    const char *output = NULL;
    for (int option; (option = cli_next_option(argc, argv, "o:", options)) != -1;)
        if (!remote_take_option(&remote, option, optarg))
            output = optarg;
    if (optind == argc)
        return cli_usage("name a recording; 'sonde sessions' lists them");
    if (output && (!*output || strcmp(output, "-") == 0))
        return cli_usage("-o takes a file or a folder");
    // It comes back as an error of write().
    signal(SIGXFSZ, SIG_IGN);
    int status = cli_fail(remote_open(&remote));
    for (int i = optind; remote.client && i < argc; i++)
        if (cli_fail(pull(&remote, argv[i], output, argc - optind > 1)))
            status = EXIT_FAILED;
    return status;
}

const struct command pull_command = {
    .name = "pull",
    .summary = "Fetch recordings from a device",
    .help = "usage: sonde pull [DEVICE] NAME... [-o FILE|FOLDER]\n"
            "\n"
            "Writes NAME.htrace, or for a split recording the folder NAME, and prints that path. Snapshots go into\n"
            "such a folder too, and each one's path is printed. Each file is checked against its hash. A download\n"
            "that was interrupted goes on where it stopped.\n"
            "\n" REMOTE_HELP,
    .run = run,
};
