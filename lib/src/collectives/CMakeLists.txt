# The compiler flags of the reduction kernels, and a plug-in for each MPI that is installed.

# The kernels are vectorised in every type of build, so that the tests run the code that users do. The few on
# 128-bit integers cannot be, and Clang would warn of each.
function(kernel_options source)
  set_property(SOURCE ${source} TARGET_DIRECTORY rankrun_objects PROPERTY COMPILE_OPTIONS
               -O3 -fopenmp-simd -fno-fast-math -fno-trapping-math $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed> ${ARGN})
endfunction()

kernel_options(kernels.c)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  kernel_options(kernels_avx2.c -mavx2 -mf16c)
  kernel_options(kernels_avx512.c -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c -mprefer-vector-width=512)
endif()

file(RELATIVE_PATH libdir_from_bindir "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set_property(SOURCE mpi_loader.c TARGET_DIRECTORY rankrun_objects PROPERTY COMPILE_DEFINITIONS
             LIBDIR_FROM_BINDIR="${libdir_from_bindir}")

option(RANKRUN_MPI "Build a plug-in for each MPI that pkg-config finds" ON)

# Defines the targets rankrun_NAME and deps::NAME. FindMPI cannot be used, since it finds one MPI at most.
function(mpi_plugin name pkg_config_name)
  if(RANKRUN_MPI AND PKG_CONFIG_FOUND)
    pkg_check_modules(${name} QUIET IMPORTED_TARGET GLOBAL ${pkg_config_name})
  endif()
  if(NOT TARGET PkgConfig::${name})
    return()
  endif()
  message(STATUS "Collectives can cross nodes over ${name} ${${name}_VERSION}")
  add_library(deps::${name} ALIAS PkgConfig::${name})
  add_library(rankrun_${name} MODULE mpi/plugin.c)
  target_link_libraries(rankrun_${name} PRIVATE deps::${name})
  set_target_properties(rankrun_${name} PROPERTIES OUTPUT_NAME rankrun-${name} INSTALL_RPATH_USE_LINK_PATH ON)
  if(SKBUILD)
    install(TARGETS rankrun_${name} DESTINATION rankrun COMPONENT python)
  else()
    install(TARGETS rankrun_${name} DESTINATION "${CMAKE_INSTALL_LIBDIR}")
  endif()
endfunction()

mpi_plugin(openmpi ompi-c)
mpi_plugin(mpich mpich)
