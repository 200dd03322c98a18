// What the hooks of libsonde-calls tell a thread's record of its open calls.
#pragma once

#include <stdint.h>

// These end the calls that will never return. `stack` is the stack pointer of the function that goes on.
void calls_see_jump(uintptr_t stack);
void calls_see_catch(uintptr_t stack);

// A library was unloaded, so an address may come to mean another function.
void calls_see_unload(void);
