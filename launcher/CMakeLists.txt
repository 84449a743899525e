# The rankrun command. Everything but main.c is a library, so that the unit tests can call it.

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(launcher STATIC ${sources})
target_include_directories(launcher PUBLIC .)
target_link_libraries(launcher PUBLIC rankrun_internal deps::inih deps::numa)
