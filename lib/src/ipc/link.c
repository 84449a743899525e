/* Writes and reads the variable that links a process to its launcher. */
#include "ipc/link.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "ipc/protocol.h"

/* The value is these numbers, with colons between. The inode tells our socket from another file with its number. */
enum {
    FIELD_VERSION,
    FIELD_ROLE,
    FIELD_LOCAL_RANK,
    FIELD_SOCKET,
    FIELD_CONTROL_BLOCK,
    FIELD_INODE,
    FIELD_COUNT
};

static long long socket_inode(int fd)
{
    struct stat status;
    return fstat(fd, &status) == 0 && S_ISSOCK(status.st_mode) ? (long long)status.st_ino : -1;
}

phrase link_format(const launcher_link *self)
{
    phrase value;
    snprintf(value.text, sizeof value.text, "%d:%d:%d:%d:%d:%lld", PROTOCOL_VERSION, (int)self->role, self->local_rank,
             self->socket_fd, self->control_block_fd, socket_inode(self->socket_fd));
    return value;
}

static bool parse_fields(const char *text, long long fields[FIELD_COUNT])
{
    for (int i = 0; i < FIELD_COUNT; i++) {
        char *end;
        fields[i] = strtoll(text, &end, 10);
        if (end == text || *end != (i + 1 < FIELD_COUNT ? ':' : '\0') ||
            (i != FIELD_INODE && (fields[i] < -1 || fields[i] > INT_MAX)))
            return false;
        text = end + 1;
    }
    return fields[FIELD_VERSION] == PROTOCOL_VERSION && fields[FIELD_ROLE] >= ROLE_RANK &&
           fields[FIELD_ROLE] <= ROLE_FORK_IN_PYTHON;
}

rankrun_status link_read(launcher_link *result)
{
    *result = (launcher_link){.role = ROLE_NONE, .socket_fd = -1, .control_block_fd = -1};
    const char *value = getenv(LINK_VARIABLE);
    long long fields[FIELD_COUNT];
    if (!value || !*value)
        return RANKRUN_OK;
    if (!parse_fields(value, fields))
        return protocol_mismatch();
    *result = (launcher_link){(link_role)fields[FIELD_ROLE], (int)fields[FIELD_LOCAL_RANK], (int)fields[FIELD_SOCKET],
                              (int)fields[FIELD_CONTROL_BLOCK]};
    if (socket_inode(result->socket_fd) != fields[FIELD_INODE])
        return error_set(RANKRUN_E_INVALID,
                         "this process cannot reach the launcher. Either it is a child of a rank, and only the rank "
                         "itself may make job calls; or a wrapper closed descriptor %d, and must pass its descriptors "
                         "on (in Python, close_fds=False). To run it on its own, unset " LINK_VARIABLE
                         " and WORLD_SIZE",
                         result->socket_fd);
    return RANKRUN_OK;
}
