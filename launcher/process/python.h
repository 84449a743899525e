/* Finds the interpreter for Python programs. */
#pragma once

/* $PYTHON_EXEC, else the interpreter that rankrun was installed into, else "python3". */
const char *python_find(void);
