// For a function that a test wants to see in a stack, as it was written.
#pragma once

#if __has_attribute(noipa)
#define OWN_FRAME __attribute__((noipa))
#else
#define OWN_FRAME __attribute__((noinline, used)) // `used` keeps clang from changing how it is called.
#endif
