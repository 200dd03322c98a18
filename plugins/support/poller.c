#include "plugins/support/poller.h"

#include <errno.h>

// Leaves room below the largest payload for the field that crosses the line.
#define FULL_SIZE (2 * MIB)

static struct sonde_error *missing_file(const struct sonde_host *host, const char *name)
{
    struct sonde_error *err = sonde_error_errno("read %s/proc/%s", host->root, name);
    if (err->code != SONDE_NOT_FOUND)
        return err;
    err->code = SONDE_FAILED_PRECONDITION;
    return sonde_error_hint(err, "%s",
                            host->root[0] ? "add it to the --fixture-root"
                                          : "mount all of procfs there: mount -t proc proc /proc");
}

static struct sonde_error *poller_open(struct poller *poller, const void *config, size_t size)
{
    poller->proc_fd = plugin_open_dir(poller->host, "/proc");
    if (poller->proc_fd < 0)
        return missing_file(poller->host, "");
    return plugin_unpack_config(poller->type->config, config, size, &poller->config);
}

int poller_prepare(const struct poller_type *type, const struct sonde_host *host, const void *config, size_t size,
                   void **state)
{
    struct poller *poller = calloc(1, type->size);
    if (!poller)
        return plugin_status(host, sonde_error_no_memory());
    *poller = (struct poller){ .type = type, .host = host };
    int status = plugin_status(host, poller_open(poller, config, size));
    if (!status && type->configure)
        status = type->configure(poller);
    if (status)
        poller_stop(poller);
    else
        *state = poller;
    return status;
}

void poller_stop(void *state)
{
    struct poller *poller = state;
    poller->type->deinit(poller);
    message_destroy(poller->config);
    close_fd(&poller->proc_fd);
    buf_deinit(&poller->text);
    buf_deinit(&poller->out);
    free(poller);
}

// A shortage of descriptors passes. The first sample must be whole, because plugins set their state up in it.
static bool can_skip(const struct poller *poller, const struct sonde_error *err)
{
    return poller->samples && (err->errno_value == EMFILE || err->errno_value == ENFILE);
}

static void skip_sample(struct poller *poller, struct sonde_error *err)
{
    const struct sonde_host *host = poller->host;
    if (!poller->noted_skip)
        host->note(host, "samples are lost while sonded has no descriptor left: %s; raise its limit", err->message);
    poller->noted_skip = true;
    host->loss(host, 1);
    sonde_error_destroy(err);
}

int poller_sample(void *state)
{
    struct poller *poller = state;
    buf_clear(&poller->out);
    struct sonde_error *err = poller->type->sample(poller);
    if (!err)
        err = plugin_emit(poller->host, &poller->out, 1);
    else if (can_skip(poller, err))
        skip_sample(poller, TAKE(err));
    poller->samples++;
    return plugin_status(poller->host, err);
}

// A last sample gives even the shortest run an interval, and makes its totals final.
int poller_flush(void *state)
{
    const struct poller *poller = state;
    return poller->samples ? poller_sample(state) : SONDE_PLUGIN_OK;
}

static struct sonde_error *try_file(const struct sonde_host *host, const char *name)
{
    SCOPED(buf) text = { 0 };
    AUTO_FD proc_fd = plugin_open_dir(host, "/proc");
    return proc_fd >= 0 && proc_read(proc_fd, name, &text) ? NULL : missing_file(host, name);
}

int poller_probe(const struct sonde_host *host, const char *name)
{
    return plugin_status(host, try_file(host, name));
}

bool poller_has_file(const struct sonde_host *host, const char *name)
{
    AUTO(sonde_error) err = try_file(host, name);
    return !err;
}

int poller_authorize(struct poller *poller, const int32_t *pids, size_t count)
{
    const struct sonde_host *host = poller->host;
    int status = SONDE_PLUGIN_OK;
    for (size_t i = 0; i < count && !status; i++) {
        if (pids[i] < 0)
            status =
                host->fail(host, SONDE_PLUGIN_BAD_CONFIG, "%d is not a pid; give a positive one, or none", pids[i]);
        else if (pids[i])
            status = host->authorize(host, pids[i], NULL, false);
    }
    return status;
}

struct sonde_error *poller_read(struct poller *poller, const char *name, struct bytes *ret)
{
    if (!proc_read(poller->proc_fd, name, &poller->text))
        return missing_file(poller->host, name);
    *ret = buf_bytes(&poller->text);
    return NULL;
}

bool poller_is_full(const struct poller *poller)
{
    return poller->out.size >= FULL_SIZE;
}

struct sonde_error *poller_split(struct poller *poller)
{
    if (!poller_is_full(poller))
        return NULL;
    if (!poller->noted_split)
        poller->host->note(poller->host, "a sample is too large for one record, and goes on in the next");
    poller->noted_split = true;
    return plugin_emit(poller->host, &poller->out, 1);
}
