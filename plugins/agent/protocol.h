// What the agent inside a program and its hub in sonded agree on. Layouts are the same for 32- and 64-bit programs.
//
// A program that holds an invitation asks for one ring per thread and source: it connects to the hub's abstract socket,
// sends a request, gets a memfd and closes the connection. An invitation comes in one of three ways:
//
//     launch    in the environment, which children inherit
//     lobby     at its start, a program asks at a few well-known addresses whether a session waits for it
//     door      later, the hub writes it into a page that the program shares
#pragma once

#include <fcntl.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "common/base.h"
#include "common/clock.h"

enum agent_source {
    AGENT_HEAP,
    AGENT_SECTIONS,
    AGENT_CALLS,
    AGENT_FRAMES,
    AGENT_HTTP,
    AGENT_SOURCE_COUNT = 8,
};

enum {
    AGENT_VERSION = 1,
    AGENT_LOBBY_COUNT = 8,         // The addresses from 1 to this.
    AGENT_HEADER_SIZE = 64 * 1024, // In front of a ring's data: a whole number of pages everywhere.
    AGENT_MAX_CONFIG = 60 * 1024,
    AGENT_MIN_RING = 64 * 1024,
    AGENT_MAX_RECORD = 16 * 1024,
};

#define AGENT_DOOR_NAME "sonde-agent"
#define AGENT_SEALS (F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL)

// With the source's number as its last character. The value is the invitation as 32 hexadecimal digits.
#define AGENT_VARIABLE "SONDE_AGENT_0"

struct agent_invitation {
    uint64_t address; // Of the hub's socket, which anybody can list.
    uint64_t secret;  // Shows that a process descends from a target, even after its parent has gone.
};

// In the door, until the source has looked for a session.
#define AGENT_UNSTARTED UINT32_MAX

static inline uint32_t agent_call_of(struct agent_invitation invitation)
{
    return (uint32_t)invitation.address >> 1 | 1 << 30;
}

struct agent_door {
    _Atomic uint32_t calls[AGENT_SOURCE_COUNT]; // 0: dormant. Otherwise a number that is new with each invitation.
    struct agent_invitation invitations[AGENT_SOURCE_COUNT];
    uint8_t is_present[AGENT_SOURCE_COUNT]; // The program has that source's library.
    uint8_t is_late[AGENT_SOURCE_COUNT];    // The invitation came through the door.
    uint32_t version;
};

struct agent_request {
    uint32_t version, source;
    uint64_t secret;
    uint64_t image;   // New after each exec and fork.
    int32_t pid, tid; // As the program sees them. A tid of 0 asks for the invitation alone.
    uint32_t is_late, is_forked;
    char thread_name[16];
};

// Comes with the memfd. A refusal is a closed connection.
struct agent_reply {
    struct agent_invitation invitation;
    uint32_t ring_size; // A power of two, or 0 if the user has had all its memory: then events are only counted.
    uint32_t is_blocking, counts_cycles, config_size;
};

// The start of a ring's memfd. The positions count bytes, and wrap.
struct agent_ring {
    _Alignas(128) _Atomic uint32_t head; // The program writes these.
    _Atomic uint32_t dropped;
    _Atomic uint32_t is_abandoned;       // Its thread has gone.
    _Alignas(128) _Atomic uint32_t tail; // The hub writes the rest.
    _Alignas(128) _Atomic uint32_t is_closed;
    _Alignas(128) uint8_t config[AGENT_MAX_CONFIG];
};

_Static_assert(sizeof(struct agent_ring) <= AGENT_HEADER_SIZE, "the header has outgrown its pages");
_Static_assert(sizeof(struct agent_request) == 56 && sizeof(struct agent_reply) == 32, "the layout has changed");

static inline socklen_t agent_socket_address(enum agent_source source, uint64_t address, struct sockaddr_un *ret)
{
    *ret = (struct sockaddr_un){ .sun_family = AF_UNIX, .sun_path = "\0sonde-agent-" };
    char *end = ret->sun_path + sizeof "sonde-agent-";
    *end++ = (char)('0' + source);
    *end++ = '-';
    for (int shift = 60; shift >= 0; shift -= 4)
        *end++ = "0123456789abcdef"[address >> shift & 15];
    return (socklen_t)(end - (char *)ret);
}

// A stamp: the cycle counter where the hub has found it to agree between CPUs, and else BOOTTIME.
static inline uint64_t agent_stamp(bool counts_cycles)
{
#if defined(__x86_64__) || defined(__i386__)
    if (LIKELY(counts_cycles))
        return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    if (LIKELY(counts_cycles)) {
        uint64_t cycles;
        __asm__ volatile("mrs %0, cntvct_el0" : "=r"(cycles));
        return cycles;
    }
#elif defined(__arm__) && __ARM_ARCH >= 6
    if (counts_cycles) { // Only under a 64-bit server.
        uint64_t cycles;
        __asm__ volatile("mrrc p15, 1, %Q0, %R0, c14" : "=r"(cycles));
        return cycles;
    }
#endif
    return clock_boottime();
}

// The same, but not before earlier instructions are done, for stamps that put threads' events in order.
static inline uint64_t agent_ordered_stamp(bool counts_cycles)
{
#if defined(__x86_64__)
    __asm__ volatile("lfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("isb" ::: "memory");
#endif
    return agent_stamp(counts_cycles);
}
