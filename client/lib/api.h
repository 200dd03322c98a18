// For the files that implement the public headers.
#pragma once

#include <sonde/sonde.h>

#include "proto/message.h"

DEFINE_AUTO(sonde_capture)
DEFINE_AUTO(sonde_client)
DEFINE_AUTO(sonde_inventory)
DEFINE_AUTO(sonde_reader)
DEFINE_AUTO(sonde_recording)
DEFINE_AUTO(sonde_run)
DEFINE_AUTO(sonde_viewer)
DEFINE_AUTO(sonde_writer)

// Copies a caller's size-tagged struct, which may be NULL, older or newer, into `ours`.
#define API_READ(ours, given) api_read(ours, sizeof *(ours), 1 ? (given) : (ours))
struct sonde_error *api_read(void *ours, size_t size, const void *given);

// Both hand the buffer's memory to the caller, and leave it empty.
struct sonde_error *api_give_bytes(struct buf *buf, struct sonde_bytes *ret);
struct sonde_error *api_give_text(struct buf *buf, char **ret);
