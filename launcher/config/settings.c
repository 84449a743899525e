/* The one table of settings. After a change, regenerate the reference: see docs/development.md. */
#include "config/settings.h"

#include <ctype.h>
#include <string.h>

#include "config/words.h"
#include "io/say.h"
#include "launcher_api/base.h"

enum {
    MAX_NUMA_NODE = 1023
};

static const keyword rank_counts[] = {
    {"auto", RANKS_AUTO}, {"cpu", RANKS_CPU}, {"gpu", RANKS_GPU}, {"xpu", RANKS_XPU}, {NULL, 0}};
static const keyword start_methods[] = {
    {"spawn", START_SPAWN}, {"fork", START_FORK}, {"forkserver", START_FORKSERVER}, {NULL, 0}};
static const keyword output_modes[] = {
    {"lines", OUTPUT_LINES}, {"tagged", OUTPUT_TAGGED}, {"raw", OUTPUT_RAW}, {NULL, 0}};
static const keyword stall_actions[] = {{"report", ON_STALL_REPORT}, {"fail", ON_STALL_FAIL}, {NULL, 0}};
static const keyword bind_modes[] = {{"none", BIND_NONE}, {"numa", BIND_NUMA}, {"cores", BIND_CORES}, {NULL, 0}};
static const keyword numa_bindings[] = {{"node", BIND_NUMA}, {"exclusive", BIND_CORES}, {NULL, 0}};
static const keyword policies[] = {{"cow", RANKRUN_COW},
                                   {"clone", RANKRUN_CLONE},
                                   {"readonly", RANKRUN_READONLY},
                                   {"shared", RANKRUN_SHARED},
                                   {NULL, 0}};
static const keyword or_none[] = {{"none", CONFIG_NONE}, {NULL, 0}};
static const keyword only_null[] = {{"null", 0}, {NULL, 0}};

#define ROW(group_, name_, places_, type_)                                                                             \
    .group = GROUP_##group_, .name = (name_), .places = (places_), .type = &(type_)
#define FIELD(member) .offset = offsetof(config, member)

enum {
    JOB = AS_FLAG | IN_JOB,
    TORCHRUN = AS_FLAG | AS_TORCHRUN,
    TORCHRUN_JOB = TORCHRUN | IN_JOB,
    MODEL_OR_RANK = IN_MODEL | IN_RANK
};

/* clang-format off */
static const setting settings[] = {
    {ROW(GENERAL, "config", AS_FLAG, type_path), FIELD(file), .letter = 'c', .argument = "FILE",
     .help = "read settings from an INI file"},
    {ROW(GENERAL, "check", AS_FLAG, type_action), .constant = ACTION_CHECK,
     .help = "check the config, the model's headers, the plan and the program; start nothing"},
    {ROW(GENERAL, "dry_run", AS_FLAG, type_action), .constant = ACTION_DRY_RUN,
     .help = "print each rank's policies, bytes, device and CPUs, and the memory needed; start nothing"},
    {ROW(GENERAL, "json", AS_FLAG, type_switch), FIELD(json),
     .help = "with --dry-run, --status or --stacks, print JSON"},
    {ROW(GENERAL, "print_config", AS_FLAG, type_action), .constant = ACTION_PRINT_CONFIG,
     .help = "print the effective settings as an INI file"},
    {ROW(GENERAL, "init", AS_FLAG, type_action), .constant = ACTION_INIT,
     .help = "print a commented starter config"},
    {ROW(GENERAL, "doctor", AS_FLAG, type_action), .constant = ACTION_DOCTOR,
     .help = "report what this machine offers"},
    {ROW(GENERAL, "status", AS_FLAG, type_action), .constant = ACTION_STATUS,
     .help = "show each rank of a running job: your only one on this host, or the launcher whose PID follows"},
    {ROW(GENERAL, "stacks", AS_FLAG, type_action), .constant = ACTION_STACKS,
     .help = "print where each rank of such a job is now; the job runs on"},
    {ROW(GENERAL, "report", AS_FLAG, type_path), FIELD(report), .argument = "FILE",
     .help = "write the job's outcome to FILE as JSON"},
    {ROW(GENERAL, "verbose", AS_FLAG, type_verbosity), .letter = 'v', .constant = SAY_DETAIL,
     .help = "say what the launcher is doing"},
    {ROW(GENERAL, "quiet", AS_FLAG, type_verbosity), .letter = 'q', .constant = SAY_ERROR,
     .help = "say nothing but errors"},
    {ROW(GENERAL, "help", AS_FLAG, type_action), .letter = 'h', .constant = ACTION_HELP,
     .help = "print the options"},
    {ROW(GENERAL, "version", AS_FLAG, type_action), .constant = ACTION_VERSION,
     .help = "print the version"},

    {ROW(JOB, "command", IN_JOB, type_command), FIELD(command), .argument = "PROGRAM [ARG...]",
     .example = "./train --steps 100",
     .help = "what each rank runs, split as a shell would; no shell runs"},
    {ROW(JOB, "ranks", JOB, type_number), FIELD(ranks), .letter = 'n', .argument = "N", .fallback = "1",
     .least = 1, .most = CONFIG_MAX_RANKS, .keywords = rank_counts,
     .help = "ranks on this node: a number, cpu, gpu, xpu, or auto (the GPUs, else the CPUs)"},
    {ROW(JOB, "start_method", TORCHRUN_JOB, type_number), FIELD(start_method), .argument = "METHOD",
     .fallback = "spawn", .keywords = start_methods,
     .help = "how ranks are made: spawn, fork or forkserver"},
    {ROW(JOB, "preload", JOB, type_modules), FIELD(preload), .argument = "MODULES", .fallback = "auto",
     .help = "Python modules that forkserver imports once, or none; auto is NumPy and torch, if the script has them"},
    {ROW(JOB, "max_restarts", TORCHRUN_JOB, type_number), FIELD(max_restarts), .argument = "N", .fallback = "0",
     .most = INT_MAX,
     .help = "how often to start all ranks again after a failure"},
    {ROW(JOB, "grace", JOB, type_duration), FIELD(grace), .argument = "TIME", .fallback = "30s",
     .help = "the time from SIGTERM to SIGKILL"},
    {ROW(JOB, "timeout", JOB, type_duration), FIELD(timeout), .argument = "TIME", .fallback = "none",
     .least = 1, .keywords = or_none,
     .help = "a limit for the whole job, such as 90s, 15m or 2h"},
    {ROW(JOB, "stall_timeout", JOB, type_duration), FIELD(stall_timeout), .argument = "TIME", .fallback = "none",
     .least = 1, .keywords = or_none,
     .help = "how long an attempt may go with no output, heartbeat or keep from any rank"},
    {ROW(JOB, "on_stall", JOB, type_number), FIELD(on_stall), .argument = "ACTION", .fallback = "report",
     .keywords = stall_actions,
     .help = "report prints the ranks' stacks once for each stall; fail also fails the attempt, with 124"},
    {ROW(JOB, "keep_dir", JOB, type_path), FIELD(keep_dir), .argument = "DIR", .example = "state",
     .help = "also write the state that the ranks keep there, for a later job to restore"},
    {ROW(JOB, "keep_every", JOB, type_number), FIELD(keep_every), .argument = "N", .fallback = "100",
     .least = 1, .most = INT_MAX,
     .help = "how many calls of keep there are to each write to keep_dir"},
    {ROW(JOB, "output", JOB, type_number), FIELD(output), .argument = "MODE", .fallback = "lines",
     .keywords = output_modes,
     .help = "lines keeps each line whole, tagged also puts the rank before it, raw hands over the descriptors"},
    {ROW(JOB, "log_dir", TORCHRUN_JOB, type_path), FIELD(log_dir), .argument = "DIR", .example = "logs",
     .help = "also keep each rank's output there, by run and attempt"},
    {ROW(JOB, "stdin", JOB, type_number), FIELD(stdin_rank), .argument = "RANK", .fallback = "0",
     .most = INT_MAX, .keywords = or_none,
     .help = "the rank that reads standard input, or none"},
    {ROW(JOB, "bind", JOB, type_number), FIELD(bind), .argument = "MODE", .fallback = "none", .keywords = bind_modes,
     .help = "what each rank is bound to: none, numa or cores"},
    {ROW(JOB, "module", TORCHRUN_JOB, type_switch), FIELD(module), .letter = 'm',
     .help = "run PROGRAM as a Python module"},
    {ROW(JOB, "no_python", TORCHRUN_JOB, type_switch), FIELD(no_python),
     .help = "run PROGRAM itself, even if it ends in .py"},

    {ROW(MODEL, "path", AS_FLAG | IN_MODEL, type_path), FIELD(model), .flag = "model", .argument = "PATH",
     .example = "model.safetensors",
     .help = "a safetensors file, a shard index, a folder, or hf:org/name from the local hub cache"},
    {ROW(MODEL, "policy", AS_FLAG, type_policy_flag), .argument = "[RANKS:][PATTERN=]POLICY", .keywords = policies,
     .help = "cow, clone, readonly or shared, for all ranks and tensors or for those named; repeatable"},
    {ROW(MODEL, "policy", MODEL_OR_RANK, type_policy), .argument = "POLICY", .fallback = "cow", .keywords = policies,
     .help = "for tensors that no pattern names: cow, clone, readonly or shared"},
    {ROW(MODEL, "cow", MODEL_OR_RANK, type_patterns), .argument = "PATTERNS", .constant = RANKRUN_COW,
     .example = "wpe.weight",
     .help = "tensors whose writes stay in the rank, which pays for the pages it writes; repeatable"},
    {ROW(MODEL, "clone", MODEL_OR_RANK, type_patterns), .argument = "PATTERNS", .constant = RANKRUN_CLONE,
     .example = "h.11.*, ln_f.*",
     .help = "tensors of which the rank gets a whole private copy; repeatable"},
    {ROW(MODEL, "readonly", MODEL_OR_RANK, type_patterns), .argument = "PATTERNS", .constant = RANKRUN_READONLY,
     .example = "h.[0-9].*",
     .help = "tensors that the rank cannot write; repeatable"},
    {ROW(MODEL, "shared", MODEL_OR_RANK, type_patterns), .argument = "PATTERNS", .constant = RANKRUN_SHARED,
     .example = "wte.weight",
     .help = "tensors whose writes every rank that shares them on this node sees; repeatable"},
    {ROW(MODEL, "tie", AS_FLAG | IN_MODEL, type_tie), .argument = "NAME=TENSOR",
     .example = "lm_head.weight = wte.weight",
     .help = "one more name for a tensor; repeatable"},
    {ROW(MODEL, "device", AS_FLAG | IN_MODEL, type_device), FIELD(device), .argument = "DEVICE", .fallback = "cpu",
     .help = "cpu, cuda (one GPU per rank, in turn) or cuda:N"},

    {ROW(RANK, "device", IN_RANK, type_rank_device), .argument = "DEVICE", .example = "cuda:0",
     .help = "these ranks' device, in place of the model's"},
    {ROW(RANK, "cpus", IN_RANK, type_rank_cpus), .argument = "CPUS", .example = "0-3",
     .help = "the CPUs that these ranks are bound to"},
    {ROW(RANK, "numa_node", IN_RANK, type_rank_numa_node), .argument = "N", .most = MAX_NUMA_NODE, .example = "0",
     .help = "the NUMA node that these ranks are bound to"},

    {ROW(TORCHRUN, "nproc_per_node", TORCHRUN, type_number), FIELD(ranks), .argument = "N",
     .least = 1, .most = CONFIG_MAX_RANKS, .keywords = rank_counts,
     .help = "the same as --ranks"},
    {ROW(TORCHRUN, "nnodes", TORCHRUN_JOB, type_nodes), FIELD(nnodes), .argument = "N", .fallback = "1",
     .least = 1, .most = CONFIG_MAX_NODES,
     .help = "the number of nodes, or MIN:MAX for an elastic job"},
    {ROW(TORCHRUN, "node_rank", TORCHRUN_JOB, type_number), FIELD(node_rank), .argument = "N", .fallback = "0",
     .most = CONFIG_MAX_NODES - 1,
     .help = "this node's place among them"},
    {ROW(TORCHRUN, "master_addr", TORCHRUN_JOB, type_text), FIELD(master_addr), .argument = "HOST",
     .help = "the address of node 0"},
    {ROW(TORCHRUN, "master_port", TORCHRUN_JOB, type_number), FIELD(master_port), .argument = "PORT",
     .most = UINT16_MAX,
     .help = "the port there; if not given, a free one for one node and 29500 for more"},
    {ROW(TORCHRUN, "standalone", TORCHRUN_JOB, type_switch), FIELD(standalone),
     .help = "a job of this node alone, whatever the engine, the node rank, the master's address and the endpoint say"},
    {ROW(TORCHRUN, "rdzv_id", TORCHRUN_JOB, type_text), FIELD(rdzv_id), .argument = "ID",
     .help = "the run's id, for TORCHELASTIC_RUN_ID"},
    {ROW(TORCHRUN, "rdzv_backend", TORCHRUN_JOB, type_text), FIELD(rdzv_backend), .argument = "NAME",
     .help = "static, or a rendezvous of torch's such as c10d, which is held if nothing else places the nodes"},
    {ROW(TORCHRUN, "rdzv_endpoint", TORCHRUN_JOB, type_endpoint), FIELD(rdzv_endpoint), .argument = "HOST[:PORT]",
     .help = "where the rendezvous is, or without one the master; port 0 picks a free one"},
    {ROW(TORCHRUN, "rdzv_conf", TORCHRUN_JOB, type_text), FIELD(rdzv_conf), .argument = "CONF",
     .help = "KEY=VALUE,... for the rendezvous, if one is held"},
    {ROW(TORCHRUN, "exit_barrier_timeout", TORCHRUN_JOB, type_duration), FIELD(exit_barrier_timeout),
     .argument = "SECONDS",
     .help = "how long a node that has finished waits for the others, if a rendezvous is held"},
    {ROW(TORCHRUN, "local_addr", TORCHRUN_JOB, type_text), FIELD(local_addr), .argument = "HOST",
     .help = "this node's address"},
    {ROW(TORCHRUN, "role", TORCHRUN_JOB, type_text), FIELD(role), .argument = "NAME", .fallback = "default",
     .help = "the ranks' ROLE_NAME"},
    {ROW(TORCHRUN, "shutdown_timeout", TORCHRUN, type_duration), FIELD(grace), .argument = "SECONDS",
     .help = "the same as --grace"},
    {ROW(TORCHRUN, "signals_to_handle", TORCHRUN_JOB, type_signals), FIELD(signals_to_handle), .argument = "SIGNALS",
     .fallback = "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
     .help = "the signals that stop the job"},
    {ROW(TORCHRUN, "virtual_local_rank", TORCHRUN_JOB, type_switch), FIELD(virtual_local_rank),
     .help = "each rank sees only its own GPU, and a LOCAL_RANK of 0"},
    {ROW(TORCHRUN, "run_path", TORCHRUN_JOB, type_switch), FIELD(run_path),
     .help = "run PROGRAM as a Python script, whatever its name; beats --no-python and --module"},
    {ROW(TORCHRUN, "redirects", TORCHRUN_JOB, type_streams), FIELD(redirects), .letter = 'r', .argument = "STREAMS",
     .help = "send to the log files alone: 1 stdout, 2 stderr, 3 both, 0 neither; or by local rank, as 0:1,1:2"},
    {ROW(TORCHRUN, "tee", TORCHRUN_JOB, type_streams), FIELD(tee), .letter = 't', .argument = "STREAMS",
     .help = "send to the log files and the console; the values are those of --redirects"},
    {ROW(TORCHRUN, "log_line_prefix_template", TORCHRUN_JOB, type_line_prefix), FIELD(log_line_prefix_template),
     .argument = "TEXT",
     .help = "what goes before each line of a --tee stream; may hold ${role_name}, ${local_rank}, ${rank} and "
             "${hostname}"},
    {ROW(TORCHRUN, "local_ranks_filter", TORCHRUN_JOB, type_range_set), FIELD(local_ranks_filter), .argument = "RANKS",
     .help = "show only these local ranks on the console"},
    {ROW(TORCHRUN, "numa_binding", TORCHRUN, type_number), FIELD(bind), .argument = "MODE", .keywords = numa_bindings,
     .help = "node is --bind numa, and exclusive is --bind cores; other modes are refused"},

    {ROW(IGNORED, "monitor_interval", TORCHRUN, type_ignored), .argument = "SECONDS",
     .help = "rankrun learns of an exit at once"},
    {ROW(IGNORED, "event_log_handler", TORCHRUN, type_ignored), .argument = "null", .keywords = only_null,
     .help = "rankrun emits no events, and refuses any other handler"},

    {ROW(REFUSED, "logs_specs", TORCHRUN, type_refused), .argument = "NAME",
     .help = "use --log-dir, --redirects and --tee"},
    {ROW(REFUSED, "duplicate_stdout_filters", TORCHRUN, type_refused), .argument = "TEXTS",
     .help = "use --log-dir, and grep the stdout.log files"},
    {ROW(REFUSED, "duplicate_stderr_filters", TORCHRUN, type_refused), .argument = "TEXTS",
     .help = "use --log-dir, and grep the stderr.log files"},
    {ROW(REFUSED, "print_completion", TORCHRUN, type_refused), .argument = "SHELL",
     .help = "the completion for bash is installed as share/bash-completion/completions/rankrun"},
};
/* clang-format on */

const setting *setting_at(size_t index)
{
    return index < COUNT_OF(settings) ? &settings[index] : NULL;
}

const setting *setting_find(const char *name, unsigned places)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        const char *own = places == AS_FLAG && settings[i].flag ? settings[i].flag : settings[i].name;
        if ((settings[i].places & places) && words_match(name, own))
            return &settings[i];
    }
    return NULL;
}

phrase setting_flag(const setting *self)
{
    phrase flag;
    snprintf(flag.text, sizeof flag.text, "--%s", self->flag ? self->flag : self->name);
    for (char *mark = strchr(flag.text, '_'); mark; mark = strchr(mark, '_'))
        *mark = '-';
    return flag;
}

phrase setting_variable(const setting *self)
{
    phrase variable;
    snprintf(variable.text, sizeof variable.text, "PET_%s", self->name);
    for (char *letter = variable.text; *letter; letter++)
        *letter = (char)toupper((unsigned char)*letter);
    return variable;
}

phrase setting_synopsis(const setting *flag)
{
    phrase synopsis;
    char *end = synopsis.text;
    if (flag->letter)
        end = stpcpy(end, (char[]){'-', flag->letter, ',', ' ', '\0'});
    end = stpcpy(end, setting_flag(flag).text);
    if (flag->argument)
        stpcpy(stpcpy(end, " "), flag->argument);
    return synopsis;
}

phrase setting_description(const setting *self)
{
    phrase description;
    snprintf(description.text, sizeof description.text, self->fallback ? "%s (default: %s)" : "%s", self->help,
             self->fallback);
    return description;
}

const char *setting_section(const setting *key)
{
    if (key->places & IN_JOB)
        return "[job]";
    return key->places & IN_MODEL ? "[model]" : "[rank N]";
}

const char *setting_group_title(setting_group group)
{
    static const char *const titles[GROUP_COUNT] = {
        [GROUP_GENERAL] = "General",         [GROUP_JOB] = "The job",
        [GROUP_MODEL] = "The model",         [GROUP_RANK] = "Some ranks",
        [GROUP_TORCHRUN] = "As in torchrun", [GROUP_IGNORED] = "Accepted from torchrun, with no effect",
        [GROUP_REFUSED] = "Refused",
    };
    return titles[group];
}

const char *start_method_name(start_method method)
{
    return keyword_name(start_methods, (int)method);
}
