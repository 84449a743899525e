/* Notices when an attempt has gone for stall_timeout with no progress in any rank. It wakes once in that time. */
#pragma once

#include "inspect/survey.h"
#include "supervision/loading.h"
#include "supervision/ranks.h"

typedef struct {
    /* Set these. After `on_suspicion`, a survey is to go to stall_judge(). */
    loop *loop;
    const config *settings;
    const rank_table *ranks;
    const loading *loading;
    void (*on_suspicion)(void *context);
    void *context;

    timer check;
    int64_t due_ns;
    int64_t progress_ns; /* as of the last check: a warning that the survey's own signal provokes is no progress */
    int64_t excused_ns;  /* the time up to here does not count */
    bool is_suspended;
    bool is_suspicious;
    bool was_at_prompt;
    stall_record record;
} stall_watch;

void stall_begin_attempt(stall_watch *self);

/* Ctrl-Z, and its end. */
void stall_suspend(stall_watch *self, bool is_suspended);

/* Takes any survey. If it confirms a stall, this prints it, fails the attempt if on_stall says so, and returns true. */
bool stall_judge(stall_watch *self, survey_result found);
