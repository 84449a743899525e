/* Opens received bundles. */
#include "job/arrival.h"

#include <stdlib.h>

#include "job/bundle.h"

arrival *arrival_new(void)
{
    arrival *self = calloc(1, sizeof *self);
    if (self)
        self->parsed = MANIFEST_EMPTY;
    return self;
}

void arrival_free(arrival *self)
{
    bundle_release(self->bundle);
    manifest_close(&self->parsed);
    message_close(&self->received);
    free(self);
}

rankrun_status arrival_open(arrival *self, const device_id *own_device)
{
    if (self->bundle)
        return RANKRUN_OK;
    if (self->received.head) {
        manifest_close(&self->parsed);
        rankrun_status status = manifest_parse(&self->received, &self->parsed);
        if (status != RANKRUN_OK)
            return status;
        message_close(&self->received);
    }
    const device_id *theirs = &self->parsed.device;
    bool moves = !device_is_host(theirs) && !device_is_host(own_device);
    rankrun_status status = bundle_unpack(&self->parsed, moves ? own_device : theirs, &self->bundle);
    if (status == RANKRUN_OK)
        manifest_close(&self->parsed);
    return status;
}

bool arrival_holds_descriptors(const arrival *self)
{
    for (size_t i = 0; self->bundle && i < self->bundle->segment_count; i++) {
        if (self->bundle->segments[i].fd >= 0)
            return true;
    }
    return !self->bundle;
}
