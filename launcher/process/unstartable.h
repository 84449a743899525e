/* Explains why a program cannot be executed. */
#pragma once

/* Sets the error message, with the fix, and returns the exit status: 126 or 127. `search_path` is the program's own
 * PATH, or NULL. */
int unstartable_explain(const char *program, const char *search_path, int exec_errno);
