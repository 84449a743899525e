/* Saves and restores the modes of the terminal on stdin. */
#include "supervision/terminal.h"

#include <unistd.h>

static bool is_in_foreground(void)
{
    return tcgetpgrp(STDIN_FILENO) == getpgrp();
}

terminal_state terminal_save(void)
{
    terminal_state state = {0};
    state.is_known = is_in_foreground() && tcgetattr(STDIN_FILENO, &state.modes) == 0;
    return state;
}

void terminal_restore(const terminal_state *saved)
{
    if (saved->is_known && is_in_foreground())
        tcsetattr(STDIN_FILENO, TCSANOW, &saved->modes);
}

bool terminal_is_in_background(void)
{
    return tcgetpgrp(STDIN_FILENO) >= 0 && !is_in_foreground();
}
