// Checks a CreateSessionRequest, and works out what it leaves open.
#pragma once

#include "server/session/sessions.h"

#define SNAPSHOT_STREAM_CAPACITY (2 * MIB)

struct sonde_error *request_check(const struct sessions *table, const struct grant *caller,
                                  const Pb__CreateSessionRequest *request);

// For a request that has passed: the plugin at `index`, and the ring that it gets.
const struct plugin_entry *request_plugin(const struct sessions *table, const Pb__CreateSessionRequest *request,
                                          size_t index);
struct outbox_options request_ring(const struct sessions *table, const Pb__CreateSessionRequest *request, size_t index);

// 0 if the request launches nothing.
size_t request_output_capacity(const struct sessions *table, const Pb__CreateSessionRequest *request);

uint64_t request_buffer_bytes(const struct sessions *table, const Pb__CreateSessionRequest *request);

struct sonde_error *request_check_keep_alive(uint32_t milliseconds);
struct sonde_error *request_check_plugin_hash(const struct plugin_entry *entry, const Pb__ProfilerPluginConfig *config);
struct sonde_error *request_check_launch(const struct sessions *table, const struct grant *caller);
struct sonde_error *request_check_offline(const struct sessions *table);
