# What "cmake --install" gives to other projects. A sanitized library would need their programs sanitized too.

if(NOT RANKRUN_SANITIZE)
  rankrun_test_program(target install_test.c)
  target_compile_definitions(${target} PRIVATE CMAKE_COMMAND="${CMAKE_COMMAND}" LIBDIR="${CMAKE_INSTALL_LIBDIR}")
  rankrun_test(${target} COMMAND ${target} LABELS install)
endif()

rankrun_test_program(target released_test.c)
rankrun_test(${target} COMMAND ${target} LABELS install)
