/* This copy's implementation of each public call. */
#include "job/api.h"

#define API_ENTRY(name, implementation) .name = (implementation),

__attribute__((used)) const api_table api_of_this_copy = {
    .self = &api_of_this_copy,
    .size_bytes = sizeof api_of_this_copy,
    .set_interrupt = wait_set_interrupt,
    .set_fork = job_set_fork,
    .last_error = rankrun_last_error,
    API_CALLS(API_ENTRY) /* all the rest */
};
