// SQL for the events that reports and rules name: the beginnings and ends of slices, and watched writes.
#pragma once

// `place` orders the events of one moment: ends, inner ones first, and then beginnings, outer ones first.
#define EVENTS                                                                                                         \
    "WITH any_event AS NOT MATERIALIZED ("                                                                             \
    " SELECT ts, id AS place, coalesce(child_callid, callid) AS itid, iif(dur = 0, 'instant', 'begin') AS event,"      \
    "  name, name AS label, depth, dur, NULL AS value FROM callstack"                                                  \
    " UNION ALL SELECT ts + dur, -1 - id, coalesce(child_callid, callid), 'end', name, name || ':end', depth, dur,"    \
    "  NULL FROM callstack WHERE dur > 0"                                                                              \
    " UNION ALL SELECT ts, id, itid, 'write', name, name, NULL, NULL, value FROM watch_hit"                            \
    "  WHERE reading != 'initial'),"                                                                                   \
    " event AS NOT MATERIALIZED (SELECT * FROM any_event WHERE ts >= :from AND ts < :to AND chosen_thread(itid))"

// The same pattern as a shell's, where SQLite would take the `!` of `[!a]` for one of the letters.
#define GLOB(word) " GLOB replace(" word ", '[!', '[^')"

// An end matches only a word that asks for one, and a write also as NAME=VALUE.
#define MATCHES(word)                                                                                                  \
    "((label = " word " OR label" GLOB(word) " OR label || '=' || value = " word ") IS 1"                              \
                                             " AND (event = 'end') = (" word " GLOB '*:end'))"
