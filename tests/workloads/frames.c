// usage: frames HOW COUNT [SLOW]
// Draws COUNT frames of at least 5 ms; the one with the number SLOW takes 300 ms.
// HOW is "marks", or "glx" or "egl" with "", "-dlsym" or "-proc" for the way to the swap function,
// or "egl-damage". With -DNOT_LINKED it has no GL library until it loads one.
#include <EGL/egl.h>
#include <GL/glx.h>
#include <dlfcn.h>
#include <sonde/trace.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LOADED(name) ((__typeof__(&name))dlsym(library, #name))
#ifdef NOT_LINKED
#define CALL LOADED
#else
#define CALL(name) name
#endif

static void *library;
static Display *display;
static Window window;
static EGLDisplay egl;
static EGLSurface surface;
static void (*swap_glx)(Display *, GLXDrawable);
static EGLBoolean (*swap_egl)(EGLDisplay, EGLSurface);

static void require(int holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "frames: %s failed\n", what);
        exit(1);
    }
}

static void open_glx(const char *way)
{
    XVisualInfo *visual = CALL(glXChooseVisual)(display, 0, (int[]){ GLX_RGBA, GLX_DOUBLEBUFFER, None });
    require(visual != NULL, "glXChooseVisual");
    XSetWindowAttributes attributes = { .colormap = XCreateColormap(display, window, visual->visual, AllocNone) };
    window = XCreateWindow(display, window, 0, 0, 32, 32, 0, visual->depth, InputOutput, visual->visual,
                           CWColormap | CWBorderPixel, &attributes);
    require(CALL(glXMakeCurrent)(display, window, CALL(glXCreateContext)(display, visual, NULL, True)), "a context");
    swap_glx = !*way ? CALL(glXSwapBuffers) : LOADED(glXSwapBuffers);
    if (strcmp(way, "-proc") == 0)
        swap_glx = (__typeof__(swap_glx))CALL(glXGetProcAddressARB)((const GLubyte *)"glXSwapBuffers");
}

static EGLBoolean swap_with_damage(EGLDisplay on, EGLSurface drawn)
{
    EGLBoolean (*swap)(EGLDisplay, EGLSurface, const EGLint *, EGLint) =
        (__typeof__(swap))CALL(eglGetProcAddress)("eglSwapBuffersWithDamageKHR");
    return swap(on, drawn, (EGLint[]){ 0, 0, 8, 8 }, 1);
}

static void open_egl(const char *way)
{
    EGLConfig config;
    EGLint count = 0;
    egl = CALL(eglGetDisplay)(display);
    require(CALL(eglInitialize)(egl, NULL, NULL), "eglInitialize");
    CALL(eglChooseConfig)(egl, (EGLint[]){ EGL_RED_SIZE, 8, EGL_NONE }, &config, 1, &count);
    require(count, "eglChooseConfig");
    surface = CALL(eglCreateWindowSurface)(egl, config, window, NULL);
    require(CALL(eglMakeCurrent)(egl, surface, surface, CALL(eglCreateContext)(egl, config, NULL, NULL)), "a context");
    swap_egl = !*way ? CALL(eglSwapBuffers) : LOADED(eglSwapBuffers);
    if (strcmp(way, "-proc") == 0)
        swap_egl = (__typeof__(swap_egl))CALL(eglGetProcAddress)("eglSwapBuffers");
    if (strcmp(way, "-damage") == 0)
        swap_egl = swap_with_damage;
    require(!swap_egl(egl, EGL_NO_SURFACE) && CALL(eglGetError)() == EGL_BAD_SURFACE, "refusing a bad swap");
}

static void open_window(const char *how)
{
    require((display = XOpenDisplay(NULL)) != NULL, "XOpenDisplay");
    window = XCreateSimpleWindow(display, DefaultRootWindow(display), 0, 0, 32, 32, 0, 0, 0);
    require((library = dlopen(*how == 'g' ? "libGL.so.1" : "libEGL.so.1", RTLD_NOW)) != NULL, "dlopen");
    (*how == 'g' ? open_glx : open_egl)(how + 3);
}

static __attribute__((noinline)) void draw(int is_slow)
{
    SONDE_SCOPE("draw");
    void *volatile block = malloc(4321);
    free(block);
    usleep(is_slow ? 300000 : 5000);
}

int main(int argc, char **argv)
{
    int count = atoi(argv[2]), slow = argc > 3 ? atoi(argv[3]) : -1;
    if (strcmp(argv[1], "marks") != 0)
        open_window(argv[1]);
    for (int frame = 0; frame <= count; frame++) {
        draw(frame == slow);
        if (swap_glx)
            swap_glx(display, window);
        else if (swap_egl)
            require(swap_egl(egl, surface), "eglSwapBuffers");
        else
            SONDE_FRAME("screen");
    }
    return 0;
}
