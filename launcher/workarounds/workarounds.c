/* How PyTorch and its back ends say that another rank has gone away, in torch 2.4 to 2.16. */
#include "workarounds/workarounds.h"

#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/scoped.h"

/* Both parts must be there: a download can be "reset by peer" too. */
static const struct {
    const char *source, *complaint;
} wordings[] = {
    {"gloo", "closed by peer"},
    {"gloo", "reset by peer"},
    {"gloo", "Broken pipe"},
    {"gloo", "Socket unexpectedly closed"},
    {"NCCL", "remote process exited"},
    {"ncclRemoteError", ""},
    /* The store, which lives in rank 0. */
    {"DistNetworkError", "reset by peer"},
    {"DistNetworkError", "Broken pipe"},
    {"DistNetworkError", "Connection was likely closed"},
};

bool lost_peer_is_meant(const char *text)
{
    for (size_t i = 0; i < COUNT_OF(wordings); i++) {
        if (strstr(text, wordings[i].source) && strstr(text, wordings[i].complaint))
            return true;
    }
    return false;
}

/* timeout(1), as of GNU coreutils 9.1, signals its command and then its own process group, which holds the command. */
bool sender_signals_twice(pid_t sender)
{
    char path[64], name[32];
    snprintf(path, sizeof path, "/proc/%d/comm", sender);
    return io_read_text(path, name, sizeof name) > 0 && strcmp(name, "timeout\n") == 0;
}
