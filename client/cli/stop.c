// sonde stop
#include "client/cli/remote.h"
#include "common/log.h"
#include "common/units.h"

static struct sonde_error *stop_session(struct remote *remote, const Pb__SessionInfo *session)
{
    // A stream's client destroys its session once it has read the rest.
    if (!session->offline && session->state == PB__SESSION_INFO__STATE__RUNNING) {
        Pb__StopSessionRequest request = PB__STOP_SESSION_REQUEST__INIT;
        request.session_id = session->id;
        return remote_call(remote, "StopSession", &request.base, NULL, NULL);
    }
    Pb__DestroySessionRequest request = PB__DESTROY_SESSION_REQUEST__INIT;
    request.session_id = session->id;
    AUTO(sonde_error) err = remote_call(remote, "DestroySession", &request.base, NULL, NULL);
    // It may just have ended by itself.
    return err && err->code != SONDE_NOT_FOUND ? TAKE(err) : NULL;
}

static struct sonde_error *report_recording(struct remote *remote, const char *name)
{
    AUTO_PB(Pb__ListRecordingsResponse) stored = NULL;
    TRY(remote_recordings(remote, name, &stored));
    for (size_t i = 0; i < stored->n_recordings; i++) {
        const Pb__RecordingInfo *recording = stored->recordings[i];
        log_info("%s has ended after %s, because %s", name, units_duration(recording->duration).text,
                 recording->reason);
    }
    return NULL;
}

static struct sonde_error *stop(struct remote *remote, const char *word)
{
    AUTO_PB(Pb__ListSessionsResponse) live = NULL;
    TRY(remote_sessions(remote, &live));
    const Pb__SessionInfo *meant = NULL;
    TRY(remote_find_session(live, word, &meant));
    // A recording that has ended by itself is as stopped as can be.
    if (!meant)
        return report_recording(remote, word);
    TRY(stop_session(remote, meant));
    if (meant->offline && meant->state != PB__SESSION_INFO__STATE__CREATED)
        return report_recording(remote, meant->name);
    log_info("stopped session %u", meant->id);
    return NULL;
}

static int run(int argc, char **argv)
{
    return remote_for_each_name(argc, argv, stop);
}

const struct command stop_command = {
    .name = "stop",
    .summary = "End a session on a device",
    .help = "usage: sonde stop [DEVICE] NAME|ID...\n"
            "\n"
            "Returns once the recording is complete. It stays on the device for 'sonde pull'.\n"
            "\n" REMOTE_HELP,
    .run = run,
};
