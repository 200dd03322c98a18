// Copies one file of a recording from the device, and checks it against the hash in its header.
//
// It grows as PATH.part, which a later download goes on from, and becomes PATH once it has been verified.
#pragma once

#include "client/lib/client.h"

struct sonde_download {
    const char *recording;
    const Pb__RecordingFile *file;
    const char *path;
    // Optional, and called as the bytes arrive.
    void (*progress)(void *context, uint64_t bytes_here);
    void *context;

    // Set by the download: the bytes that were here already. All of them if PATH itself was.
    uint64_t reused;
};

// Runs the client's event base until it is done. A link that breaks is redialled for as long as that brings progress.
struct sonde_error *sonde_download(struct sonde_client *client, struct sonde_download *download);
