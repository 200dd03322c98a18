#include "proto/htrace.h"

#include <endian.h>
#include <string.h>

enum {
    CONTAINER_VERSION = 0x00010000,
    CLOCK_COUNT = 6
};

struct __attribute__((packed)) stored_header {
    char magic[8];
    uint64_t length;
    uint32_t version;
    uint32_t segments;
    uint8_t sha256[32];
    uint32_t type;
    uint64_t clocks[CLOCK_COUNT];
    char plugin_name[128];
    char plugin_version[8];
    uint64_t duration;
    uint8_t padding[772];
};

_Static_assert(sizeof(struct stored_header) == HTRACE_HEADER_SIZE, "the header's size is fixed");
_Static_assert(offsetof(struct stored_header, length) == HTRACE_LENGTH_AT &&
                   offsetof(struct stored_header, segments) == HTRACE_SEGMENTS_AT &&
                   offsetof(struct stored_header, duration) == HTRACE_DURATION_AT,
               "so are the places of its fields");
_Static_assert(sizeof(struct clock_snapshot) == CLOCK_COUNT * sizeof(uint64_t), "clocks are copied as an array");

void htrace_header_encode(const struct htrace_header *header, uint8_t out[HTRACE_HEADER_SIZE])
{
    struct stored_header stored = {
        .length = htole64(header->length),
        .version = htole32(CONTAINER_VERSION),
        .segments = htole32(header->segments),
        .type = htole32(header->type),
        .duration = htole64(header->duration),
    };
    memcpy(stored.magic, HTRACE_MAGIC, sizeof stored.magic);
    memcpy(stored.sha256, header->sha256, sizeof stored.sha256);
    memcpy(stored.plugin_name, header->plugin_name, sizeof stored.plugin_name);
    uint64_t clocks[CLOCK_COUNT];
    memcpy(clocks, &header->clocks, sizeof clocks);
    for (size_t i = 0; i < CLOCK_COUNT; i++)
        stored.clocks[i] = htole64(clocks[i]);
    memcpy(out, &stored, sizeof stored);
}

bool htrace_header_decode(const uint8_t in[HTRACE_HEADER_SIZE], struct htrace_header *header)
{
    struct stored_header stored;
    memcpy(&stored, in, sizeof stored);
    if (memcmp(stored.magic, HTRACE_MAGIC, sizeof stored.magic) != 0)
        return false;
    *header = (struct htrace_header){
        .length = le64toh(stored.length),
        .segments = le32toh(stored.segments),
        .type = le32toh(stored.type),
        .duration = le64toh(stored.duration),
    };
    memcpy(header->sha256, stored.sha256, sizeof stored.sha256);
    memcpy(header->plugin_name, stored.plugin_name, sizeof stored.plugin_name);
    uint64_t clocks[CLOCK_COUNT];
    for (size_t i = 0; i < CLOCK_COUNT; i++)
        clocks[i] = le64toh(stored.clocks[i]);
    memcpy(&header->clocks, clocks, sizeof clocks);
    return true;
}
