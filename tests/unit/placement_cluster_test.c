/* A node finds its place from flags and from each engine's variables, and hides those from its ranks. */
#include <fcntl.h>
#include <sys/wait.h>

#include "base/scoped.h"
#include "placement/engine.h"
#include "support/harness.h"

#define SBATCH "SLURM_JOB_ID=77 SLURM_NNODES=4 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_JOB_NODELIST=gpu[07-10]"
#define SRUN                                                                                                           \
    "SLURM_JOB_ID=77 SLURM_JOB_NODELIST=gpu[07-10] SLURM_STEP_ID=3 SLURM_STEP_NODELIST=gpu[08-10] "                    \
    "SLURM_STEP_NUM_NODES=3 SLURM_STEP_NUM_TASKS=3 SLURM_PROCID=2 SLURM_NODEID=2"
#define PTY_SHELL                                                                                                      \
    "SLURM_JOB_ID=77 SLURM_STEP_NODELIST=a,b SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 "            \
    "SLURM_PTY_PORT=1"
#define OPENMPI "OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=1 PMIX_RANK=1"
#define MPICH "PMI_SIZE=2 PMI_RANK=1 PMI_FD=9 MPI_LOCALNRANKS=2"
#define TORCHRUN                                                                                                       \
    "TORCHELASTIC_RUN_ID=outer RANK=1 WORLD_SIZE=3 MASTER_ADDR=head MASTER_PORT=4242 "                                 \
    "TORCHELASTIC_USE_AGENT_STORE=True TORCHELASTIC_RESTART_COUNT=2 TORCHELASTIC_MAX_RESTARTS=5"

/* Each test has a process of its own, and so its own of these. */
static config settings;
static cluster place;
static faults found;

static void split_words(char *text, char **words)
{
    while ((*words = strsep(&text, " ")))
        words += **words != '\0';
}

static rankrun_status read_place(const char *variables, const char *flags)
{
    char *envp[64], *argv[64];
    split_words(test_format("%s", variables), envp);
    split_words(test_format("rankrun %s program", flags), argv);
    int argc = 0;
    while (argv[argc])
        argc++;
    assert_ok(config_read(argc, argv, envp, &settings, &found));
    return cluster_read(&settings, envp, &place, &found);
}

static const struct {
    const char *variables;
    const char *flags;
    const char *place;
    const char *run_id;
} places[] = {
    {"", "", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {"MASTER_ADDR=stale MASTER_PORT=1", "", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {"", "--local-addr me --master-port 5", "node 0 of 1; master \"me\" port 5", ""},
    {"", "--rdzv-backend c10d --rdzv-endpoint localhost:0 --rdzv-id x",
     "node 0 of 1; master \"localhost\" on a free port", "x"},
    {"", "--nnodes 2 --node-rank 1 --master-addr a", "node 1 of 2; master \"a\" port 29500", "none"},
    {"", "--nnodes 2 --rdzv-endpoint a:7", "node 0 of 2; master \"a\" port 7", "none"},
    {"MASTER_ADDR=a MASTER_PORT=7", "--nnodes 2 --node-rank 1", "node 1 of 2; master \"a\" port 7", "none"},
    {"PET_NNODES=4 PET_NODE_RANK=3 PET_MASTER_ADDR=pod-0 PET_MASTER_PORT=23456", "",
     "node 3 of 4; master \"pod-0\" port 23456", "none"},

    {SBATCH, "", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {SBATCH " SLURM_STEP_ID=4294967290 SLURM_STEP_NODELIST=gpu07", "",
     "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {SRUN, "", "node 2 of 3, placed by Slurm; master \"gpu08\" port 29500", "slurm-77.3"},
    {SRUN " PMI_SIZE=3 PMI_RANK=2", "", "node 2 of 3, placed by Slurm; master \"gpu08\" port 29500", "slurm-77.3"},
    {SRUN " MASTER_ADDR=ib0 MASTER_PORT=7", "", "node 2 of 3, placed by Slurm; master \"ib0\" port 7", "slurm-77.3"},
    {SRUN, "--nnodes 3 --rdzv-backend c10d --rdzv-endpoint 10.0.0.1:7 --rdzv-id x",
     "node 2 of 3, placed by Slurm; master \"10.0.0.1\" port 7", "x"},
    {SRUN, "--rdzv-backend etcd --rdzv-endpoint etcd:2379", "node 2 of 3, placed by Slurm; master \"gpu08\" port 29500",
     "slurm-77.3"},
    {SRUN, "--standalone", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {"PET_MASTER_ADDR=pod-0 PET_NODE_RANK=3", "--standalone", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {SRUN, "--nnodes 1", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {"SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 SLURM_STEP_NODELIST=b",
     "--nnodes 2 --node-rank 1 --master-addr a", "node 1 of 2; master \"a\" port 29500", "none"},

    {SRUN, "--nnodes 3 --node-rank 0 --rdzv-backend c10d --rdzv-endpoint gpu08:7",
     "node 2 of 3, placed by Slurm; master \"gpu08\" port 7", "slurm-77.3"},
    {SRUN " SLURMD_NODENAME=gpu10", "--nnodes 3 --node-rank 0 --rdzv-backend c10d --rdzv-endpoint gpu10:7",
     "node 0 of 3; master \"gpu10\" port 7", "slurm-77.3"},
    {SRUN, "--node-rank 1 --rdzv-backend c10d --rdzv-endpoint a:7", "node 1 of 3; master \"a\" port 7", "slurm-77.3"},
    {"", "--nnodes 2 --master-addr [::1]", "node 0 of 2; master \"::1\" port 29500", "none"},

    /* Only a rendezvous can place or restart these. */
    {"", "--nnodes 2 --rdzv-backend c10d --rdzv-endpoint a:7 --rdzv-id x",
     "one of 2 nodes, placed by torchrun's rendezvous at \"a:7\"", "x"},
    {"", "--nnodes 2 --rdzv-backend etcd --rdzv-endpoint [::1]",
     "one of 2 nodes, placed by torchrun's rendezvous at \"[::1]\"", "none"},
    {"MASTER_ADDR=a", "--nnodes 1:4 --node-rank 3",
     "one of 1 to 4 nodes, placed by torchrun's rendezvous at \"a:29500\"", "none"},
    {SRUN, "--nnodes 2:3", "one of 2 to 3 nodes, placed by torchrun's rendezvous at \"gpu08:29500\"", "slurm-77.3"},
    {SRUN, "--nnodes 6 --rdzv-backend c10d --rdzv-endpoint a:7",
     "one of 6 nodes, placed by torchrun's rendezvous at \"a:7\"", "none"},
    {SRUN, "--max-restarts 1", "node 2 of 3, restarted by torchrun's rendezvous at \"gpu08:29500\"", "slurm-77.3"},
    {SRUN, "--max-restarts 1 --rdzv-backend c10d --rdzv-endpoint a:7",
     "one of 3 nodes, placed by torchrun's rendezvous at \"a:7\"", "slurm-77.3"},
    {"", "--nnodes 1:4 --standalone --max-restarts 1", "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {TORCHRUN, "--nnodes 1:4 --rdzv-backend c10d", "node 1 of 3, placed by torchrun; master \"head\" port 4242",
     "outer"},

    {SRUN " " OPENMPI, "--master-addr a", "node 1 of 2, placed by Open MPI; master \"a\" port 29500", "none"},
    {SRUN " " MPICH, "", "node 1 of 2, placed by MPICH; master \"127.0.0.1\" port 29500", "none"},
    {SRUN " " TORCHRUN, "", "node 1 of 3, placed by torchrun; master \"head\" port 4242", "outer"},
    {TORCHRUN " PET_NNODES=1:4 PET_MAX_RESTARTS=5", "", "node 1 of 3, placed by torchrun; master \"head\" port 4242",
     "outer"},

    /* Inside a rank of another rankrun, which is one node unless that rank starts an engine of its own. */
    {TORCHRUN " RANKRUN_RUN_ID=outer PET_NNODES=3 SLURM_STEP_ID=3", "",
     "node 0 of 1; master \"127.0.0.1\" on a free port", ""},
    {TORCHRUN " RANKRUN_RUN_ID=outer " SRUN, "", "node 2 of 3, placed by Slurm; master \"gpu08\" port 29500",
     "slurm-77.3"},
    {TORCHRUN " RANKRUN_ENGINE=none RANKRUN_RUN_ID=outermost", "",
     "node 1 of 3, placed by torchrun; master \"head\" port 4242", "outer"},
};

TEST_EACH(the_place_comes_from_the_flags_or_the_innermost_engine, COUNT_OF(places))
{
    ck_assert_msg(read_place(places[_i].variables, places[_i].flags) == RANKRUN_OK, "%s", found.messages[0]);
    phrase text = cluster_text(&place);
    ck_assert_str_eq(text.text, places[_i].place);
    ck_assert_str_eq(place.run_id, places[_i].run_id);
}

static const struct {
    const char *variables;
    const char *flags;
    const char *message;
} refusals[] = {
    {"", "--nnodes 2 --node-rank 1", "give it with --master-addr"},
    {OPENMPI, "", "give it with --master-addr"},
    {"SLURM_STEP_NODELIST=gpu[ " SRUN, "", "give it with --master-addr"},
    {SRUN, "--node-rank 3 --master-addr a", "--node-rank: node rank 3 is outside a job of 3 nodes"},
    {OPENMPI, "--max-restarts 1", "give it with --master-addr"},
    {SRUN, "--master-port 0", "--master-port: port 0"},
    {SRUN, "--nnodes 2 --master-addr a", "Slurm started 3 tasks"},
    {"SLURM_STEP_NUM_TASKS=24 " SRUN, "", "24 tasks on 3 nodes"},
    {"SLURM_PROCID=3 " SRUN, "", "SLURM_PROCID: \"3\" is not a number from 0 to 2"},
    {"PMI_SIZE=two PMI_RANK=1", "", "PMI_SIZE: \"two\" is not a number"},
    {"", "--nnodes 2 --rdzv-backend c10d", "give --rdzv-endpoint"},
    {"", "--nnodes 1:4 --local-addr me", "give --rdzv-endpoint"},
    {"", "--nnodes 2 --master-addr a --standalone", "a standalone job has one node"},
    {TORCHRUN, "--max-restarts 1", "owns the restarts"},
};

TEST_EACH(a_place_that_cannot_work_is_refused_with_the_fix, COUNT_OF(refusals))
{
    ck_assert_int_eq(read_place(refusals[_i].variables, refusals[_i].flags), RANKRUN_E_INVALID);
    ck_assert_uint_eq(found.count, 1);
    assert_contains(found.messages[0], refusals[_i].message);
    ck_assert_int_lt(place.node_rank, place.node_count);
}

typedef enum {
    NO_TERMINAL,
    TASK_ON_TERMINAL, /* the task itself, or a program that a script runs */
    TYPED_AT_SHELL
} process_kind;

static const struct {
    const char *variables;
    const char *flags;
    process_kind kind;
    int node_count;
} pty_steps[] = {
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=bash", "", TYPED_AT_SHELL, 1},
    {"SLURM_STEP_ID=4 SLURM_JOB_NAME=debug", "", TYPED_AT_SHELL, 1},
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=bash SLURM_STEP_NUM_TASKS=16", "", TYPED_AT_SHELL, 1},
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=bash", "", NO_TERMINAL, 1},
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=bash", "--nnodes 2", TYPED_AT_SHELL, 2},
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=bash", "", TASK_ON_TERMINAL, 2}, /* srun --pty bash job.sh */
    {"SLURM_STEP_ID=1 SLURM_JOB_NAME=bash", "", NO_TERMINAL, 2},      /* an srun from that shell */
    {"SLURM_STEP_ID=0 SLURM_JOB_NAME=train", "", NO_TERMINAL, 2},     /* an sbatch from it */
};

/* Only a child returns, and this process exits with its status. */
static void continue_in_child(void)
{
    int wait_status = 0;
    pid_t child = fork();
    if (child != 0)
        _exit(child > 0 && waitpid(child, &wait_status, 0) > 0 && WIFEXITED(wait_status) ? WEXITSTATUS(wait_status)
                                                                                         : 99);
}

static _Noreturn void exit_with_node_count(process_kind kind, const char *terminal, const char *variables,
                                           const char *flags)
{
    setsid();
    dup2(open(kind == NO_TERMINAL ? "/dev/null" : terminal, O_RDWR | O_CLOEXEC), STDIN_FILENO);
    if (kind == TYPED_AT_SHELL) {
        continue_in_child();
        setpgid(0, 0);
    }
    _exit(read_place(variables, flags) == RANKRUN_OK ? place.node_count : 0);
}

TEST_EACH(a_shell_from_srun_is_one_node_but_the_steps_that_inherit_its_variables_are_not, COUNT_OF(pty_steps))
{
    scoped_fd master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (master < 0 || unlockpt(master) < 0)
        test_skip("there are no pseudo-terminals here");
    pid_t child = fork();
    if (child == 0)
        exit_with_node_count(pty_steps[_i].kind, ptsname(master), test_format("%s " PTY_SHELL, pty_steps[_i].variables),
                             pty_steps[_i].flags);
    int wait_status;
    ck_assert(waitpid(child, &wait_status, 0) == child && WIFEXITED(wait_status));
    ck_assert_int_eq(WEXITSTATUS(wait_status), pty_steps[_i].node_count);
}

TEST(a_node_rank_of_0_that_contradicts_the_engine_is_obeyed_with_a_warning)
{
    assert_ok(read_place(SRUN, "--node-rank 0 --master-addr a"));
    ck_assert(place.node_rank == 0 && place.warning);
}

TEST(an_outer_torchruns_store_and_restarts_are_passed_on)
{
    assert_ok(read_place(TORCHRUN, ""));
    ck_assert_str_eq(place.use_agent_store, "True");
    ck_assert_int_eq(place.first_restart_count, 2);
    ck_assert_int_eq(place.max_restarts, 5);
}

TEST_EACH(no_rank_waits_for_an_agents_store_that_is_not_there, 2)
{
    assert_ok(_i == 0 ? read_place(TORCHRUN, "--master-port 7") : read_place(TORCHRUN " RANKRUN_RUN_ID=outer", ""));
    ck_assert_str_eq(place.use_agent_store, "False");
}

TEST(the_first_host_of_a_compressed_list_is_found)
{
    static const char *const lists[][2] = {
        {"a", "a"},
        {"a,b[1-2]", "a"},
        {"gpu[008-011,014],cpu1", "gpu008"},
        {"n[3,1]", "n3"},
        {"rack[1-2]-n[05-06].ib,x", "rack1-n05.ib"},
    };
    char host[16];
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        ck_assert(engine_first_host(lists[i][0], host, sizeof host));
        ck_assert_str_eq(host, lists[i][1]);
    }
    static const char *const malformed[] = {
        "", ",a", "a[", "a[]", "a[1", "a]", "a[x]", "a[1[2]]", "a-name-too-long[1]"};
    for (size_t i = 0; i < COUNT_OF(malformed); i++)
        ck_assert_msg(!engine_first_host(malformed[i], host, sizeof host), "%s", malformed[i]);
}

static void assert_edits(const env_edit *edits, size_t count, const char *expected)
{
    const char *all = "";
    for (size_t i = 0; i < count; i++)
        all = edits[i].value ? test_format("%s %s=%s", all, edits[i].name, edits[i].value)
                             : test_format("%s -%s", all, edits[i].name);
    ck_assert_str_eq(all + (count > 0), expected);
}

TEST(only_local_rank_0_keeps_the_mpi_variables_and_under_other_names)
{
    assert_ok(read_place(MPICH " PATH=/bin RANKRUN_MPI=openmpi RANKRUN_OUTER_PMIX_RANK=5", ""));
    assert_edits(place.edits, place.edit_count,
                 "-PMI_SIZE -PMI_RANK -PMI_FD -MPI_LOCALNRANKS -RANKRUN_MPI -RANKRUN_OUTER_PMIX_RANK "
                 "RANKRUN_ENGINE=mpich RANKRUN_MPI=mpich");
    assert_edits(place.leader_edits, place.leader_edit_count,
                 "RANKRUN_OUTER_PMI_SIZE=2 RANKRUN_OUTER_PMI_RANK=1 RANKRUN_OUTER_PMI_FD=9 "
                 "RANKRUN_OUTER_MPI_LOCALNRANKS=2");
}

TEST(collectives_do_not_use_mpi_when_flags_number_the_nodes_differently)
{
    assert_ok(read_place("PMI_SIZE=2 PMI_RANK=1", "--node-rank 0 --master-addr a"));
    assert_edits(place.edits, place.edit_count, "-PMI_SIZE -PMI_RANK RANKRUN_ENGINE=none");
}

TEST(slurms_task_variables_are_hidden_but_not_the_jobs_or_the_users_own)
{
    assert_ok(read_place(SBATCH " OMPI_MCA_btl=tcp", ""));
    assert_edits(place.edits, place.edit_count, "-SLURM_NTASKS -SLURM_PROCID RANKRUN_ENGINE=none");
}
