# What the launcher makes of input that is too large or oddly named, which no start method changes.

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  rankrun_test_program(target "${source}")
  rankrun_test(${target} COMMAND ${target} LABELS job)
endforeach()
