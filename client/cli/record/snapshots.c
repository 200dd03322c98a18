#include "client/cli/record/snapshots.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>

#include "client/cli/cli.h"
#include "common/file.h"
#include "common/log.h"
#include "common/units.h"
#include "proto/message.h"
#include "proto/sonde.pb-c.h"

#define SUFFIX ".htrace"

struct sonde_error *snapshot_files_init(struct snapshot_files *files, const char *output, const char *session_name)
{
    *files = (struct snapshot_files){ .fd = -1 };
    size_t size = strlen(output), suffix = strlen(SUFFIX);
    if (cli_is_folder(output)) {
        TRY(file_make_dirs(output, 0777));
        buf_printf(&files->stem, "%s%s%s", output, output[size - 1] == '/' ? "" : "/",
                   *session_name && !strchr(session_name, '/') ? session_name : "sonde");
    } else {
        buf_append(&files->stem, output,
                   size > suffix && strcmp(output + size - suffix, SUFFIX) == 0 ? size - suffix : size);
    }
    buf_append_string(&files->stem, ".snapshot-");
    AUTO_FREE char *copy = strdup(buf_string(&files->stem));
    if (!copy || files->stem.failed)
        return sonde_error_no_memory();
    const char *folder = dirname(copy);
    return access(folder, W_OK | X_OK) < 0 ? sonde_error_errno("create snapshots in %s", folder) : NULL;
}

void snapshot_files_deinit(struct snapshot_files *files)
{
    if (files->part_path.size && files->fd >= 0) {
        log_info("kept what had arrived of a snapshot in %s", buf_string(&files->part_path));
        close_fd(&files->fd);
    }
    buf_deinit(&files->stem);
    buf_deinit(&files->path);
    buf_deinit(&files->part_path);
}

// A rare fault may not come again, so the snapshots of earlier runs stay, and the numbers go on behind them.
static struct sonde_error *begin_file(struct snapshot_files *files)
{
    for (files->size = 0; files->fd < 0;) {
        buf_clear(&files->path);
        buf_clear(&files->part_path);
        buf_printf(&files->path, "%s%u" SUFFIX, buf_string(&files->stem), ++files->number);
        buf_printf(&files->part_path, "%s.part", buf_string(&files->path));
        if (files->path.failed || files->part_path.failed)
            return sonde_error_no_memory();
        files->fd = file_open_private(buf_string(&files->part_path), O_WRONLY | O_EXCL, NULL);
        if (files->fd < 0 && errno != EEXIST)
            return sonde_error_errno("create %s", buf_string(&files->part_path));
        // Asked only now that the part is ours: until then another recorder could still finish under this name.
        if (files->fd >= 0 && access(buf_string(&files->path), F_OK) == 0) {
            unlink(buf_string(&files->part_path));
            close_fd(&files->fd);
        }
    }
    return NULL;
}

struct sonde_error *snapshot_files_add(struct snapshot_files *files, struct bytes payload)
{
    AUTO_PB(Pb__SnapshotPiece) piece = NULL;
    TRY(message_unpack(&pb__snapshot_piece__descriptor, payload, &piece));
    if (files->fd < 0)
        TRY(begin_file(files));
    const char *path = buf_string(&files->path);
    if (piece->offset != files->size)
        return sonde_error_create(SONDE_DATA_LOSS, "a piece of snapshot %u is missing", piece->number);
    if (!file_write_all(files->fd, piece->data.data, piece->data.len))
        return sonde_error_errno("write %s", path);
    if ((files->size += piece->data.len) < piece->file_size)
        return NULL;
    if (fsync(files->fd) < 0 || rename(buf_string(&files->part_path), path) < 0)
        return sonde_error_errno("write %s", path);
    close_fd(&files->fd);
    files->count++;
    log_info("wrote %s: %s", path, units_size(files->size).text);
    return NULL;
}
