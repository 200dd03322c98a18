// Exceptions that pass through functions of every shape, in exactly known numbers.
#include <stdexcept>
#include <string>
#include <unistd.h>

#define KEPT extern "C" __attribute__((noipa))

static volatile int sink;

KEPT void shape_empty()
{
}

KEPT int shape_throw(int number)
{
    if (number % 2)
        throw std::runtime_error("odd");
    return number;
}

KEPT int shape_tail(int number)
{
    return shape_throw(number + 2);
}

KEPT int shape_cleanup(int number)
{
    std::string text(100, 'x');
    return shape_tail(number) + text[sink];
}

KEPT int shape_pointer(int (*function)(int), int number)
{
    return function(number);
}

KEPT void doze()
{
    usleep(20000);
    sink = 0;
}

// Its frame is so large that doze() lies deeper than any that the exception has left.
KEPT void rest()
{
    volatile char room[4096] = {};
    doze();
    sink = room[0];
}

int main()
{
    int caught = 0;
    for (int i = 0; i < 10; i++) {
        try {
            shape_pointer(shape_cleanup, i);
        } catch (const std::runtime_error &) {
            caught++;
            rest();
        }
        shape_empty();
    }
    return caught == 5 ? 0 : 1;
}
