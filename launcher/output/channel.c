/* The pipe or pseudo-terminal through which a child writes to the launcher. */
#include "output/channel.h"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <termios.h>

#include "launcher_api/base.h"

bool channel_open_pipe(int *our_fd, int *child_fd)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return false;
    scoped_fd reading = ends[0];
    scoped_fd writing = ends[1];
    if (fcntl(reading, F_SETFL, O_NONBLOCK) < 0)
        return false;
    *our_fd = fd_take(&reading);
    *child_fd = fd_take(&writing);
    return true;
}

bool channel_open_terminal(int *our_fd, int *child_fd)
{
    scoped_fd master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0)
        return false;
    scoped_fd slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
    struct termios modes;
    if (slave < 0 || tcgetattr(slave, &modes) < 0)
        return false;
    /* The real terminal turns "\n" into "\r\n". Doing it here too would double the "\r", and put it in the logs. */
    modes.c_oflag &= ~(tcflag_t)OPOST;
    if (tcsetattr(slave, TCSANOW, &modes) < 0)
        return false;
    *our_fd = fd_take(&master);
    *child_fd = fd_take(&slave);
    return true;
}

void channel_copy_size(int our_fd, int terminal_fd, int margin_columns)
{
    struct winsize size;
    if (ioctl(terminal_fd, TIOCGWINSZ, &size) < 0)
        return;
    if (size.ws_col > margin_columns)
        size.ws_col = (unsigned short)(size.ws_col - margin_columns);
    ioctl(our_fd, TIOCSWINSZ, &size);
}
