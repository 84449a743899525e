/* The manual's example builds against an installed rankrun in each documented way, and runs. */
#include <stdlib.h>

#include "support/models.h"
#include "support/process.h"

static void run_shell(const char *command)
{
    process shell = process_run(ARGS("sh", "-ec", command));
    assert_status(shell, 0);
}

static void install_beside_example(void)
{
    unsetenv("DESTDIR");
    run_shell(CMAKE_COMMAND " --install '" BUILD_DIR "' --prefix prefix");
    const char *page = test_read_file(SOURCE_DIR "/docs/c-library.md");
    const char *start = strstr(page, "```c\n") + strlen("```c\n");
    test_write_bytes("train.c", start, (size_t)(strstr(start, "```") - start));
    WRITE_MODEL("model.safetensors", {"w", .shape = {2}});
}

static void expect_to_train(const char *program)
{
    process job = process_run(
        ARGS("prefix/bin/rankrun", "-n", "2", "--start-method", "forkserver", "--model", "model.safetensors", program));
    assert_status(job, 0);
    assert_contains(job.out, "rank 1 has w as cow\n");
}

TEST(a_program_builds_with_pkg_config)
{
    install_beside_example();
    run_shell("export PKG_CONFIG_PATH=prefix/" LIBDIR "/pkgconfig; "
              "cc train.c -o train $(pkg-config --cflags --libs rankrun) -Wl,-rpath,$PWD/prefix/" LIBDIR);
    expect_to_train("./train");
}

TEST(a_program_builds_with_find_package_against_either_library)
{
    install_beside_example();
    /* It defines a name that the library uses inside. */
    test_write_file("clash.c", "int table_build;\n");
    test_write_file("CMakeLists.txt", "cmake_minimum_required(VERSION 3.22)\n"
                                      "project(user C)\n"
                                      "find_package(rankrun 0.1 REQUIRED)\n"
                                      "foreach(kind rankrun static)\n"
                                      "  add_executable(train_${kind} train.c clash.c)\n"
                                      "  target_link_libraries(train_${kind} rankrun::${kind})\n"
                                      "endforeach()\n");
    run_shell(CMAKE_COMMAND " -B build -DCMAKE_PREFIX_PATH=$PWD/prefix; " CMAKE_COMMAND " --build build");
    expect_to_train("build/train_rankrun");
    expect_to_train("build/train_static");
}
