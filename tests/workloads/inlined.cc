// Spends its time in a C++ function that is inlined twice over.  usage: inlined
#include <ctime>

namespace shapes {
static inline __attribute__((always_inline)) unsigned long innermost(unsigned long x)
{
    for (long i = 0; i < 1000000; i++) {
        x = x * 3 + 1;
        __asm__ volatile("" : "+r"(x));
    }
    return x;
}

template <typename Number> struct Grid {
    __attribute__((always_inline)) Number middle(Number x)
    {
        return innermost(x) + 1;
    }

    __attribute__((noipa)) Number outer(Number x)
    {
        return middle(x) + 2;
    }
};
} // namespace shapes

int main()
{
    while (std::clock() < CLOCKS_PER_SEC / 5)
        shapes::Grid<unsigned long>().outer(1);
}
