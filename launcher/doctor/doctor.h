/* rankrun --doctor: tries what rankrun needs on this machine, and reports on stdout. */
#pragma once

/* Returns the exit status: 0, or 1 if something that jobs need is broken. Having no GPU is not a fault. */
int doctor_run(void);
