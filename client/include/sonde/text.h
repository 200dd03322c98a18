// Messages as text, so that a program needs no protobuf library of its own.
#ifndef SONDE_TEXT_H
#define SONDE_TEXT_H

#include <sonde/recording.h>

struct sonde_config_options {
    size_t size;
    const char *file_name; // For errors, which read "FILE:LINE:COLUMN: what".
    // Hears of unknown fields, which are skipped.
    void (*warn)(void *context, const char *message);
    void *context;
    const char *const *plugin_names; // The device's, ending with NULL. Without the list, any plugin may be named.
};

// Encodes a config, as `sonde record -c` takes it, into a CreateSessionRequest.
SONDE_FALLIBLE struct sonde_error *
sonde_config_parse(const char *text, size_t size, const struct sonde_config_options *options, struct sonde_bytes *ret);

// Whether a rule can be one of a flight recorder's `triggers`. The error gives the column of a mistake.
SONDE_FALLIBLE struct sonde_error *sonde_trigger_check(const char *rule);

// The message in the payloads of the records with this name, such as "CpuData" for "cpu-plugin", "CpuConfig" for
// "cpu-plugin_config" and "JournalEntry" for "sonde-journal". NULL for a plugin that Sonde does not ship.
SONDE_API const char *sonde_payload_type(const char *record_name);

// A payload in protobuf's text format, safe for a terminal. SONDE_NOT_FOUND if its type is unknown. free() the result.
SONDE_FALLIBLE struct sonde_error *sonde_record_text(const struct sonde_record *record, char **ret);

#endif
