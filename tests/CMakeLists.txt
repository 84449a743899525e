# The tests. Each NAME_test.c is one program; each folder says how its own are run.

rankrun_require(check "check and pkg-config" check-devel)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC launcher deps::check util) # openpty() is there before glibc 2.34
target_compile_definitions(test_support PUBLIC SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}"
                                               BIN_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")

# Builds SOURCE into a test program, and sets VARIABLE to its target: unit/table_test.c is unit_table_test.
function(rankrun_test_program variable source)
  get_filename_component(name "${source}" NAME_WE)
  get_filename_component(folder "${CMAKE_CURRENT_SOURCE_DIR}" NAME)
  add_executable(${folder}_${name} "${source}" ${ARGN})
  target_link_libraries(${folder}_${name} PRIVATE test_support)
  set(${variable} ${folder}_${name} PARENT_SCOPE)
endfunction()

# rankrun_test(NAME COMMAND ... LABELS ... [ENVIRONMENT ...]). Status 77 means that the whole program was skipped.
function(rankrun_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "" "" "COMMAND;LABELS;ENVIRONMENT")
  add_test(NAME ${name} COMMAND ${test_COMMAND})
  set_tests_properties(${name} PROPERTIES LABELS "${test_LABELS}" ENVIRONMENT "${test_ENVIRONMENT}"
                                          SKIP_RETURN_CODE 77 TIMEOUT 1500)
endfunction()

# Runs a test program once for each start method, which is also a label. Further arguments are more labels.
function(rankrun_test_each_method target)
  foreach(method spawn fork forkserver)
    rankrun_test(${target}.${method} COMMAND ${target} LABELS ${method} ${ARGN} ENVIRONMENT TEST_START_METHOD=${method})
  endforeach()
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder "${suite}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
