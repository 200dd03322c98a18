// sonde rm
#include "client/cli/remote.h"

static struct sonde_error *remove_recording(struct remote *remote, const char *name)
{
    Pb__RemoveRecordingRequest request = PB__REMOVE_RECORDING_REQUEST__INIT;
    request.name = (char *)name;
    return remote_call(remote, "RemoveRecording", &request.base, NULL, NULL);
}

static int run(int argc, char **argv)
{
    return remote_for_each_name(argc, argv, remove_recording);
}

const struct command rm_command = {
    .name = "rm",
    .summary = "Remove recordings from a device",
    .help = "usage: sonde rm [DEVICE] NAME...\n\n" REMOTE_HELP,
    .run = run,
};
