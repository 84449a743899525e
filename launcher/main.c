/* The rankrun command: reads what was asked for, plans it, and prints it or runs it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "doctor/doctor.h"
#include "inspect/client.h"
#include "io/files.h"
#include "io/safe_text.h"
#include "io/say.h"
#include "launcher_api/base.h"
#include "layout/print.h"
#include "load/model.h"
#include "process/torchrun.h"
#include "supervision/controller.h"
#include "supervision/rendezvous.h"
#include "supervision/supervisor.h"

static int fail(report_file *report)
{
    say(SAY_ERROR, "%s", rankrun_last_error());
    if (report)
        report_file_write_error(report, EXIT_LAUNCHER_FAILED, rankrun_last_error());
    return EXIT_LAUNCHER_FAILED;
}

static int refuse(const setup *prepared, const faults *found, report_file *report)
{
    int exit_status = found->count == 1 && prepared->program_status != 0 ? prepared->program_status : EXIT_REFUSED;
    if (exit_status != EXIT_REFUSED) /* to a controller, a program that cannot run is a failure of the ranks */
        controller_accept_job();
    faults_say(found);
    report_file_write_error(report, exit_status, found->messages[0]);
    return exit_status;
}

/* Only a run writes a report, and a check sees whether it could. */
static rankrun_status open_report(const config *settings, report_file *report)
{
    rankrun_status status = report_file_open(report, settings->action == ACTION_RUN ? settings->report.value : NULL);
    return status == RANKRUN_OK && settings->action == ACTION_CHECK ? report_file_check(settings->report.value)
                                                                    : status;
}

static int finish_printing(rankrun_status status)
{
    if (status == RANKRUN_OK && (fflush(stdout) != 0 || ferror(stdout) || !file_confirm_writes(STDOUT_FILENO)))
        status = error_system("cannot write to stdout");
    if (status == RANKRUN_OK && say_loss_at(0))
        return EXIT_LAUNCHER_FAILED;
    return status == RANKRUN_OK ? EXIT_SUCCESS : fail(NULL);
}

static int run_doctor(void)
{
    int verdict = doctor_run();
    int exit_status = finish_printing(RANKRUN_OK);
    return exit_status != EXIT_SUCCESS ? exit_status : verdict;
}

static int ask_job(const config *settings)
{
    rankrun_status status = client_run(settings, stdout);
    int exit_status = finish_printing(status);
    return status == RANKRUN_E_INVALID ? EXIT_REFUSED : exit_status;
}

static void say_plan(const layout *planned)
{
    text_stream out;
    if (!text_stream_open(&out))
        return;
    layout_print(planned, out.file);
    scoped_free char *text = text_stream_finish(&out);
    if (text && *text)
        say(SAY_DETAIL, "%.*s", (int)strlen(text) - 1, text);
}

static int run_job(setup *prepared, report_file *report)
{
    controller_accept_job();
    if (prepared->settings.verbosity >= SAY_DETAIL)
        say_plan(&prepared->layout);
    if (prepared->place.warning)
        say(SAY_NOTICE, "%s", prepared->place.warning);
    guardian_process guardian;
    if (guardian_fork(&prepared->settings, &guardian) != RANKRUN_OK)
        return fail(report);
    if (guardian.supervisor != 0) {
        model_forget(&prepared->model, &prepared->layout);
        return guardian_watch(&guardian, report);
    }
    if (prepared->place.rendezvous.backend)
        return rendezvous_run(prepared, &guardian.link, report);
    return supervisor_run(prepared, &guardian.link, report, NULL).exit_status;
}

static bool needs_plan(config_action action)
{
    return action == ACTION_RUN || action == ACTION_CHECK || action == ACTION_DRY_RUN || action == ACTION_DRY_RUN_JSON;
}

static int act(setup *prepared, report_file *report)
{
    switch (prepared->settings.action) {
    case ACTION_RUN:
        return run_job(prepared, report);
    case ACTION_CHECK:
        say(SAY_NOTICE, "the settings%s are sound",
            prepared->layout.has_model ? ", the model's headers and the plan" : " and the plan");
        break;
    case ACTION_DRY_RUN:
        layout_print(&prepared->layout, stdout);
        break;
    case ACTION_DRY_RUN_JSON:
        return finish_printing(layout_print_json(&prepared->layout, stdout));
    case ACTION_PRINT_CONFIG:
        return finish_printing(config_print(&prepared->settings, stdout));
    case ACTION_INIT:
        config_print_starter(stdout);
        break;
    case ACTION_DOCTOR:
        return run_doctor();
    case ACTION_STATUS:
    case ACTION_STACKS:
        return ask_job(&prepared->settings);
    case ACTION_HELP:
        config_print_help(stdout);
        break;
    case ACTION_VERSION:
        printf("rankrun %s\n", rankrun_version());
        break;
    }
    return finish_printing(RANKRUN_OK);
}

int main(int argc, char **argv)
{
    static setup prepared;
    static faults found;
    caller_fill_standard_streams();
    if (argc == 2 && strcmp(argv[1], TORCHRUN_WORKER_FLAG) == 0)
        return torchrun_worker_run();
    if (controller_receive_job(&prepared.model) != RANKRUN_OK)
        return fail(NULL);
    rankrun_status status = config_read(argc, argv, environ, &prepared.settings, &found);
    say_set_level((say_level)prepared.settings.verbosity);
    config_say_warnings(&prepared.settings);
    if (status == RANKRUN_OK || status == RANKRUN_E_INVALID)
        status = needs_plan(prepared.settings.action) ? setup_prepare(&prepared, &found) : RANKRUN_OK;
    if (status == RANKRUN_OK && (prepared.settings.action == ACTION_RUN || prepared.settings.action == ACTION_CHECK))
        torchrun_check(&prepared.place, &found);
    report_file report;
    if (open_report(&prepared.settings, &report) != RANKRUN_OK)
        faults_add(&found, NO_ORIGIN, "%s", rankrun_last_error());

    int exit_status = found.count > 0        ? refuse(&prepared, &found, &report)
                      : status != RANKRUN_OK ? fail(&report)
                                             : act(&prepared, &report);
    report_file_close(&report);
    setup_free(&prepared);
    return exit_status;
}
