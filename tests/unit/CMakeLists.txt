# Tests of one part each, with no launcher.

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  rankrun_test_program(target "${source}")
  rankrun_test(${target} COMMAND ${target} LABELS unit)
endforeach()
