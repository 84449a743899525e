# One small job, run while its allocations and system calls fail.

add_executable(fault_rank rank.c)
target_link_libraries(fault_rank PRIVATE rankrun)

rankrun_test_program(target denied_test.c small_job.c)
rankrun_test_each_method(${target} job)
