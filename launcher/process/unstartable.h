/* Explains why a program cannot be executed. */
#pragma once

/* Sets the error message, with the fix, and returns the exit status: 126 or 127. `envp` is the program's own. */
int unstartable_explain(const char *program, char *const *envp, int exec_errno);
