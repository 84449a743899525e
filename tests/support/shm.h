/* Finds what a test leaves in /dev/shm. */
#pragma once

/* Gives this process and all that it starts a /dev/shm of their own, if it has the privileges. */
void shm_isolate(void);

void shm_note_entries(void);

/* The path of an entry that has been made since shm_note_entries(), and stays; or NULL. */
const char *shm_find_leftover(void);
