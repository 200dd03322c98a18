// For methods that touch the disk: their work is done on the worker's thread.
#pragma once

#include "server/rpc/methods.h"

// A call that the worker is working for. It has copies of all that it needs, because the call may be cancelled.
struct errand {
    struct job job;
    struct server *server;
    struct call *call; // NULL once it is cancelled.
    bool with_worker;
    struct grant caller;
    ProtobufCMessage *request;
    // On the worker's thread: fills `response`. A stream sets `more` to be called again when there is room.
    struct sonde_error *(*work)(struct errand *errand);
    // Optional: afterwards on the loop's, once the call has been answered or cancelled.
    void (*finish)(struct errand *errand);
    struct buf response;
    struct sonde_error *error;
    bool more;

    int fd; // For ReadRecording.
    uint64_t offset, end;
};

// Keeps the call, unless it gives an error.
struct sonde_error *errand_begin(struct call *call, const ProtobufCMessage *request,
                                 struct sonde_error *(*work)(struct errand *errand),
                                 void (*finish)(struct errand *errand));
