# One small job, run while its allocations and system calls fail.

add_executable(fault_rank rank.c)
target_link_libraries(fault_rank PRIVATE rankrun)

# For tests/run.sh --deny.
add_executable(fault_deny deny.c ../support/deny.c)
target_include_directories(fault_deny PRIVATE .. "${PROJECT_SOURCE_DIR}/lib/src")

rankrun_test_program(target denied_test.c small_job.c)
rankrun_test_each_method(${target} job)

# A sanitizer must be the first to replace malloc(), and so must the shim.
if(NOT RANKRUN_SANITIZE)
  add_library(fault_shim MODULE shim.c)
  target_link_libraries(fault_shim PRIVATE ${CMAKE_DL_LIBS} pthread)
  rankrun_test_program(target sweep_test.c small_job.c)
  target_compile_definitions(${target} PRIVATE SHIM="$<TARGET_FILE:fault_shim>")
  add_dependencies(${target} fault_shim)
  rankrun_test_each_method(${target} job)
endif()
