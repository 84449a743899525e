/* Looks into an environment that is given as a list, so that those who read one can be tested without setting it. */
#pragma once

/* A variable's value; NULL if it is unset or empty, or if `envp` is NULL. */
const char *environment_get(char *const *envp, const char *name);
