/* What follows from where the rankrun program is installed. */
#pragma once

/* The folder that holds the program, with a slash at its end; "" if the system does not tell. */
const char *installation_folder(void);

/* $PYTHON_EXEC, else the interpreter that rankrun was installed into, else "python3". */
const char *installation_python(void);
