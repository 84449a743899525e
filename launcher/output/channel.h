/* The pipe or pseudo-terminal through which a child writes to the launcher. */
#pragma once

#include <stdbool.h>

/* Each gives the launcher's end, which does not block, and the child's; or returns false with errno set. */
bool channel_open_pipe(int *our_fd, int *child_fd);
bool channel_open_terminal(int *our_fd, int *child_fd);

/* Gives the pseudo-terminal the size of the real one, less a margin for tags, so that a full row does not wrap. */
void channel_copy_size(int our_fd, int terminal_fd, int margin_columns);
