// A frame loop with everything that sonde/trace.h offers.
//
//     cc game.c $(pkg-config --cflags --libs sonde-trace) -o game
//     sonde record --sections -o game.htrace -- ./game
#define SONDE_TRACE_CATEGORY "game"

#include <sonde/trace.h>
#include <stdio.h>
#include <unistd.h>

enum {
    FRAMES = 10
};

static void draw(int sprite)
{
    char name[32] = "";
    if (SONDE_IS_RECORDED())
        snprintf(name, sizeof name, "sprite %d", sprite);
    SONDE_SCOPE_IN("render", name);
    usleep(200);
}

int main(void)
{
    SONDE_ASYNC_BEGIN("load level", 1);
    SONDE_ARG_TEXT("file", "castle.map");
    for (int frame = 0; frame < FRAMES; frame++) {
        SONDE_BEGIN("update");
        SONDE_ARG("frame", frame);
        SONDE_ARG_REAL("step", 1.0 / 64);
        usleep(1000);
        SONDE_END();

        if (frame == FRAMES / 2) {
            SONDE_ASYNC_END("load level", 1);
            SONDE_INSTANT("level ready");
        }
        for (int sprite = 0; sprite < 3; sprite++)
            draw(sprite);
        SONDE_COUNTER("enemies", FRAMES - frame);
        SONDE_COUNTER_REAL("health", 1 - frame / 16.0);
        SONDE_FRAME("screen");
    }
    return 0;
}
