/* Runs the doctor's checks, and sums them up. */
#include "doctor/doctor.h"

#include <stdlib.h>
#include <sys/utsname.h>

#include "doctor/checks.h"

int doctor_run(void)
{
    struct utsname system;
    printf("rankrun: %s\n", rankrun_version());
    if (uname(&system) == 0)
        printf("kernel: %s %s on %s\n", system.sysname, system.release, system.machine);
    bool is_healthy = doctor_check_host();

    machine host = {0};
    if (machine_probe(MACHINE_ALL, GPUS_ALL, &host) == RANKRUN_OK) {
        machine_print(&host, stdout);
        is_healthy = doctor_check_gpus(&host) && is_healthy;
    } else {
        printf("topology: FAILED: %s\n", rankrun_last_error());
        is_healthy = false;
    }
    machine_free(&host);

    puts(is_healthy ? "No faults found." : "Something that jobs need is broken: see FAILED above.");
    return is_healthy ? EXIT_SUCCESS : EXIT_FAILURE;
}
