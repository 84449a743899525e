# The example programs. They use the public header and the shared library, as a user's programs do.

add_library(example_network STATIC corpus.c example.c network.c)
target_link_libraries(example_network PUBLIC rankrun::rankrun m)

add_executable(bytelm bytelm.c)
target_link_libraries(bytelm PRIVATE example_network)

add_executable(pipeline pipeline.c)
target_link_libraries(pipeline PRIVATE example_network)

add_executable(list_tensors list_tensors.c)
target_link_libraries(list_tensors PRIVATE rankrun::rankrun)

file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part ${parts})
  get_filename_component(folder "${part}" DIRECTORY)
  add_subdirectory("${folder}")
endforeach()
