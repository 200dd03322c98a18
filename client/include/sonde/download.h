// Copies one file of a recording from the device, and checks it against the hash in its header.
//
// It grows as PATH.part, which a later download goes on from, and becomes PATH once it has been verified.
#ifndef SONDE_DOWNLOAD_H
#define SONDE_DOWNLOAD_H

#include <sonde/client.h>

struct sonde_download_options {
    size_t size;
    const char *recording, *file; // Required: the names that ListRecordings gives,
    uint64_t file_size;           // and the size.
    const char *path;             // Required.
    void (*progress)(void *context, uint64_t bytes_here);
    void *context;
};

// Blocks, and redials a broken link for as long as that brings progress. `ret_reused`, which may be NULL, gets how many
// bytes were here already: all of them if PATH itself was.
SONDE_FALLIBLE struct sonde_error *sonde_download(struct sonde_client *client,
                                                  const struct sonde_download_options *options, uint64_t *ret_reused);

#endif
