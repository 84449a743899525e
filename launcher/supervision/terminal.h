/* The modes of the terminal on stdin, which a rank may change and then be killed. Only a process in the foreground
 * touches them. */
#pragma once

#include <stdbool.h>
#include <termios.h>

typedef struct {
    bool is_known; /* false if there is no terminal, or this process was in the background */
    struct termios modes;
} terminal_state;

terminal_state terminal_save(void);
void terminal_restore(const terminal_state *saved);

/* Whether stdin is a terminal, and this process is in its background. */
bool terminal_is_in_background(void);
