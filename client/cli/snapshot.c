// sonde snapshot
#include "client/cli/remote.h"
#include "common/log.h"

static struct sonde_error *save(struct remote *remote, const Pb__SessionInfo *session)
{
    Pb__SaveSnapshotRequest request = PB__SAVE_SNAPSHOT_REQUEST__INIT;
    request.session_id = session->id;
    AUTO_PB(Pb__SaveSnapshotResponse) saved = NULL;
    TRY(remote_call(remote, "SaveSnapshot", &request.base, &pb__save_snapshot_response__descriptor, &saved));
    if (session->offline)
        log_info("saved snapshot %u; 'sonde pull %s' fetches it", saved->number, session->name);
    else
        log_info("snapshot %u of session %u is on its way to that session's client", saved->number, session->id);
    return NULL;
}

static struct sonde_error *save_named(struct remote *remote, const char *word)
{
    AUTO_PB(Pb__ListSessionsResponse) live = NULL;
    const Pb__SessionInfo *session = NULL;
    TRY(remote_sessions(remote, &live));
    TRY(remote_find_session(live, word, &session));
    if (!session)
        return sonde_error_create(SONDE_NOT_FOUND, "no session named %s is running; 'sonde sessions' lists them", word);
    return save(remote, session);
}

static int run(int argc, char **argv)
{
    return remote_for_each_name(argc, argv, save_named);
}

const struct command snapshot_command = {
    .name = "snapshot",
    .summary = "Have a flight recorder save its recent past",
    .help =
        "usage: sonde snapshot [DEVICE] NAME|ID...\n"
        "\n"
        "Fires a session of 'sonde record --ring', and returns once its --after has passed and the snapshot is saved.\n"
        "\n" REMOTE_HELP,
    .run = run,
};
