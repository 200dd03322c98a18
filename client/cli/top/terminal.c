#include "client/cli/top/terminal.h"

#include <sys/ioctl.h>

#include "common/file.h"

// The alternate screen, no cursor, and no wrapping: a character of disputed width then spoils only its own row.
static const char enter[] = "\033[?1049h\033[?25l\033[?7l";
static const char leave[] = "\033[0m\033[?7h\033[?25h\033[?1049l";

enum {
    LARGEST_SIDE = 2000
};

bool terminal_is_usable(void)
{
    const char *type = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(type && strcmp(type, "dumb") == 0);
}

static bool is_in_background(void)
{
    pid_t foreground = tcgetpgrp(STDOUT_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

struct sonde_error *terminal_take(struct terminal *terminal)
{
    if (terminal->is_taken || is_in_background())
        return NULL;
    if (tcgetattr(STDOUT_FILENO, &terminal->saved) < 0)
        return sonde_error_errno("read the terminal's settings");
    // Ctrl-C and Ctrl-Z stay signals. Ctrl-S would block the loop, and with it the link.
    struct termios raw = terminal->saved;
    raw.c_lflag &= ~(tcflag_t)(ICANON | ECHO | IEXTEN);
    raw.c_iflag &= ~(tcflag_t)IXON;
    raw.c_cc[VMIN] = 1;
    raw.c_cc[VTIME] = 0;
    if (tcsetattr(STDOUT_FILENO, TCSANOW, &raw) < 0)
        return sonde_error_errno("set up the terminal");
    terminal->is_taken = true;
    terminal_invalidate(terminal);
    return file_write_all(STDOUT_FILENO, enter, strlen(enter)) ? NULL : sonde_error_errno("write to the terminal");
}

void terminal_release(struct terminal *terminal)
{
    if (!terminal->is_taken)
        return;
    terminal->is_taken = false;
    // If these fail, the terminal has gone. In the background, the settings are the shell's already.
    file_write_all(STDOUT_FILENO, leave, strlen(leave));
    if (!is_in_background())
        tcsetattr(STDOUT_FILENO, TCSANOW, &terminal->saved);
}

void terminal_deinit(struct terminal *terminal)
{
    terminal_release(terminal);
    buf_deinit(&terminal->shown);
}

void terminal_size(int *width, int *height)
{
    // A serial line has no size.
    struct winsize size = { 0 };
    ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
    *width = size.ws_col ? MIN(size.ws_col, LARGEST_SIDE) : 80;
    *height = size.ws_row ? MIN(size.ws_row, LARGEST_SIDE) : 24;
}

struct sonde_error *terminal_show(struct terminal *terminal, struct bytes frame)
{
    struct buf *shown = &terminal->shown;
    if (shown->size == frame.size && memcmp(shown->data, frame.data, frame.size) == 0)
        return NULL;
    buf_clear(shown);
    buf_append(shown, frame.data, frame.size);
    return file_write_all(STDOUT_FILENO, frame.data, frame.size) ? NULL : sonde_error_errno("write to the terminal");
}

void terminal_invalidate(struct terminal *terminal)
{
    buf_clear(&terminal->shown);
}
