# Tests of whole jobs, and the programs that they launch. Each test runs under every start method, unless it is defined
# with TEST_ONCE or TEST_EACH_ONCE.

file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
  get_filename_component(name "${source}" NAME_WE)
  add_executable(rank_${name} "${source}")
  target_link_libraries(rank_${name} PRIVATE rankrun pthread m rt ${CMAKE_DL_LIBS}) # rt has the timers before glibc 2.34
  list(APPEND rank_programs rank_${name})
endforeach()

# Not a rank program: under forkserver, one that is linked to the library would itself be the template.
add_executable(adopter adopter.c)

# It loads the library at run time, twice: librankrun, and a module with the static one in it, as a user's may have.
add_executable(two_copies two_copies.c)
target_include_directories(two_copies PRIVATE "${PROJECT_SOURCE_DIR}/lib/include")
target_link_libraries(two_copies PRIVATE ${CMAKE_DL_LIBS})
add_library(static_copy MODULE static_copy.c)
target_link_libraries(static_copy PRIVATE rankrun_static)

add_executable(bindings bindings.c)
target_link_libraries(bindings PRIVATE rankrun_internal)

add_library(trap_loader MODULE trap_loader.c)
target_link_libraries(trap_loader PRIVATE pthread)

add_custom_target(thread_tests) # all that ThreadSanitizer needs
add_dependencies(thread_tests rankrun_command ${rank_programs})

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  rankrun_test_program(target "${source}")
  set(labels job)
  if(target MATCHES "threads")
    list(APPEND labels threads)
    add_dependencies(thread_tests ${target})
  endif()
  rankrun_test_each_method(${target} ${labels})
endforeach()

# These use up the kernel's cap on descriptors in flight, which is the user's: a job beside them would be stalled too.
set_tests_properties(job_mail_limits_test.spawn job_mail_limits_test.fork job_mail_limits_test.forkserver
                     PROPERTIES RUN_SERIAL ON)
