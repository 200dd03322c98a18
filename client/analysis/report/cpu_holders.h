// Who had the CPU while a thread was waiting for it.
#pragma once

#include "client/analysis/report/report.h"

// Adds two functions to the report's SQL. Both take the id of a runnable row of thread_state.
//   awaited_cpu(id)             the CPU that the thread was preempted on, or else the one that it got; or NULL
//   cpu_holders(id, from, to)   a JSON array with [itid, nanoseconds] for each slice on that CPU within the span
struct sonde_error *cpu_holders_register(struct report *report);

// The SQL for a thread's name, given the alias of `threads`. The idle task only ever wakes a thread from an interrupt.
#define WAKER_NAME(alias) "iif(" alias ".itid = 0, '(interrupt)', " alias ".thread)"
#define HOLDER_NAME(alias) "iif(" alias ".itid = 0, '(idle)', " alias ".thread)"
