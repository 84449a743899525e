# Tests of whole jobs, each run under every start method, and the programs that they launch.

file(GLOB programs CONFIGURE_DEPENDS programs/*.c)
foreach(source ${programs})
  get_filename_component(name "${source}" NAME_WE)
  add_executable(rank_${name} "${source}")
  target_link_libraries(rank_${name} PRIVATE rankrun pthread m ${CMAKE_DL_LIBS})
endforeach()

# Not a rank program: under forkserver, one that is linked to the library would itself be the template.
add_executable(adopter adopter.c)

file(GLOB sources CONFIGURE_DEPENDS *_test.c)
foreach(source ${sources})
  rankrun_test_program(target "${source}")
  set(labels job)
  if(target MATCHES "threads")
    list(APPEND labels threads)
  endif()
  rankrun_test_each_method(${target} ${labels})
endforeach()
