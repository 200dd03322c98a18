// Stands in for a DRM driver: a test puts a uprobe with the name of DRM's tracepoint on deliver().
#include <unistd.h>

__attribute__((noipa)) void deliver(int crtc, unsigned sequence)
{
    __asm__ volatile("");
}

int main(void)
{
    for (unsigned sequence = 100; sequence <= 120; sequence++) {
        deliver(0, sequence);
        deliver(0, sequence); // To a second client.
        if (sequence % 2 == 0)
            deliver(1, sequence / 2);
        usleep(5000);
    }
    return 0;
}
