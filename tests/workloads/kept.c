// The program in the files of tests/compat/kept: ten frames, each with a request, a line of output and a leak.
#include <sonde/trace.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

volatile int frames_drawn;
void *volatile thumbnail;

__attribute__((noinline)) void draw(void)
{
    SONDE_SCOPE("draw");
    thumbnail = malloc(1000);
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 50;)
        for (volatile int i = 0; i < 10000; i++)
            continue;
    frames_drawn++;
}

int main(void)
{
    for (int i = 1; i <= 10; i++) {
        draw();
        SONDE_FRAME("screen");
        SONDE_COUNTER("drawn", i);
        SONDE_HTTP(&(struct sonde_http_request){ .method = "GET", .url = "http://localhost/tile", .status = 200 });
        printf("frame %d\n", i);
    }
    return 0;
}
