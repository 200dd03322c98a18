// When libsonde-heap.so is loaded into a running program, its constructor points that program at the hooks.
#pragma once

// The name of an exported int: 0, or the errno that kept a reference from being changed.
#define HEAP_REDIRECT_RESULT "sonde_heap_redirect_result"
