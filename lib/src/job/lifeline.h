/* The launcher learns of a rank's end by reaping it. But under a wrapper such as "bash -c" it reaps the wrapper, which
 * may live on. So a program that is not the launcher's child gives it a socket that closes with the program. */
#pragma once

/* Call it once, under process_lock(). If it fails, the launcher still learns of the end when the wrapper exits. */
void lifeline_offer(int control_fd);
