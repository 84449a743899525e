# The rankrun command. Everything but main.c is a library, so that the unit tests can call it.

file(GLOB sources CONFIGURE_DEPENDS */*.c)
add_library(launcher STATIC ${sources})
target_include_directories(launcher PUBLIC .)
target_link_libraries(launcher PUBLIC rankrun_internal deps::inih deps::numa deps::zlib)

add_executable(rankrun_command main.c)
target_link_libraries(rankrun_command PRIVATE launcher)
set_target_properties(rankrun_command PROPERTIES OUTPUT_NAME rankrun)

install(TARGETS rankrun_command)
install(FILES "${PROJECT_SOURCE_DIR}/docs/rankrun.1" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
install(FILES "${PROJECT_SOURCE_DIR}/docs/rankrun.bash" RENAME rankrun
        DESTINATION "${CMAKE_INSTALL_DATADIR}/bash-completion/completions")
