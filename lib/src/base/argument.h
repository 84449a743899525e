/* Expands ${local_rank}, the only macro that a rank's command line may hold. */
#pragma once

#define LOCAL_RANK_MACRO "${local_rank}"

/* A copy of `argument` with the macro replaced, for the caller to free. NULL if memory runs out. */
char *argument_expand(const char *argument, int local_rank);
