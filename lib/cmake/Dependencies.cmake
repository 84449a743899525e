# Finds the system's libraries, and names the package to install for each one that is missing.

# Defines the target deps::NAME, and NAME_FOUND.
function(rankrun_find name header library)
  string(TOUPPER ${name} upper)
  find_path(${upper}_INCLUDE_DIR ${header})
  find_library(${upper}_LIBRARY ${library})
  set(${upper}_FOUND OFF PARENT_SCOPE)
  if(${upper}_INCLUDE_DIR AND ${upper}_LIBRARY)
    add_library(deps::${name} UNKNOWN IMPORTED)
    set_target_properties(deps::${name} PROPERTIES IMPORTED_LOCATION "${${upper}_LIBRARY}"
                                                   INTERFACE_INCLUDE_DIRECTORIES "${${upper}_INCLUDE_DIR}")
    set(${upper}_FOUND ON PARENT_SCOPE)
  endif()
endfunction()

function(rankrun_require name debian fedora)
  if(NOT TARGET deps::${name})
    message(SEND_ERROR "${name} is missing. Install ${debian} (Debian, Ubuntu) or ${fedora} (Fedora, RHEL).")
  endif()
endfunction()

find_package(Threads REQUIRED)
rankrun_find(inih ini.h inih)
rankrun_find(numa numa.h numa)
rankrun_find(jansson jansson.h jansson)
rankrun_find(zlib zlib.h z)
rankrun_require(inih libinih-dev inih-devel)
rankrun_require(numa libnuma-dev numactl-devel)
rankrun_require(jansson libjansson-dev jansson-devel)
rankrun_require(zlib zlib1g-dev zlib-devel)

# Check is for the tests alone. Only pkg-config knows which libraries a given build of it needs.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(CHECK QUIET IMPORTED_TARGET check)
endif()
if(CHECK_FOUND)
  add_library(deps::check ALIAS PkgConfig::CHECK)
else()
  set(CHECK_FOUND OFF)
endif()
